package demo;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.interceptor.Interceptor;

/** Drops a body that it has seen before, and otherwise does what the body says. */
public class Moody implements Interceptor {
    private static final Set<String> seen = new HashSet<>();

    @Override
    public void initialize() {}

    @Override
    public Event intercept(Event event) {
        String body = new String(event.getBody(), StandardCharsets.UTF_8);
        if (!seen.add(body)) {
            return null;
        }
        event.getHeaders().put("mood", "é");
        event.getHeaders().put("nothing", null);
        switch (body) {
            case "throw":
                throw new IllegalStateException("private words");
            case "exit":
                System.exit(3);
                break;
            case "crash":
                Runtime.getRuntime().halt(134);
                break;
            case "hang":
                while (!seen.isEmpty()) {
                    Thread.yield();
                }
                break;
            case "hog":
                event.setBody(new byte[Integer.MAX_VALUE - 16]);
                break;
            case "swell":
                event.setBody(new byte[17 << 20]);
                break;
            case "unlinked":
                throw new NoClassDefFoundError("com/example/Parser");
            case "print":
                new PrintStream(new FileOutputStream(FileDescriptor.out), true).println("\0\0\u001b[2J printed");
                break;
            default:
        }
        return event;
    }

    @Override
    public List<Event> intercept(List<Event> events) {
        List<Event> passed = new ArrayList<>(events);
        passed.removeIf(event -> intercept(event) == null);
        return passed;
    }

    @Override
    public void close() {
        System.out.println("Moody is closed");
    }

    public static class Builder implements Interceptor.Builder {
        @Override
        public void configure(Context context) {
            if (context.containsKey("password")) {
                throw new IllegalArgumentException("cannot log in with " + context.getString("password"));
            }
        }

        @Override
        public Interceptor build() {
            return new Moody();
        }
    }
}
