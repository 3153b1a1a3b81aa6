package demo;

import java.util.List;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.interceptor.Interceptor;

/** Gives a `time` header to an event that has no time. It was only ever used behind netcat. */
public class Stamp implements Interceptor {
    @Override
    public void initialize() {}

    @Override
    public Event intercept(Event event) {
        if (!event.getHeaders().containsKey("timestamp")) {
            event.getHeaders().putIfAbsent("time", Long.toString(System.currentTimeMillis()));
        }
        return event;
    }

    @Override
    public List<Event> intercept(List<Event> events) {
        return null;
    }

    @Override
    public void close() {}

    public static class Builder implements Interceptor.Builder {
        @Override
        public void configure(Context context) {}

        @Override
        public Interceptor build() {
            return new Stamp();
        }
    }
}
