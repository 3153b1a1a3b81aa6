package flumewal;

import java.io.BufferedInputStream;
import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Runs Flume components for an agent, which is at the other end of standard input, a socket. So
 * nothing that a class or the JVM prints can pass for a message. It ends when the agent does.
 */
public final class Sidecar {
    /** How long the shutdown hooks of classes get once the components have stopped. */
    private static final long HOOKS_MILLIS = 2000;

    private static final OutputStream TO_AGENT = new FileOutputStream(FileDescriptor.in);
    static final Map<Integer, Host> HOSTS = new ConcurrentHashMap<>();
    static volatile boolean exiting;

    private Sidecar() {}

    /** Its argument is the number of seconds after which an interceptor counts as hung. */
    public static void main(String[] args) {
        int patience = Integer.parseInt(args[0]);
        System.setIn(new ByteArrayInputStream(new byte[0]));
        Runtime.getRuntime().addShutdownHook(new Thread(Sidecar::stopAll));
        spawn(() -> beat(patience));
        DataInputStream in = new DataInputStream(new BufferedInputStream(new FileInputStream(FileDescriptor.in)));
        try {
            while (true) {
                dispatch(Message.read(in));
            }
        } catch (IOException agentIsGone) {
            HOSTS.values().forEach(Host::abandon);
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
        } finally {
            System.exit(1);
        }
    }

    private static void dispatch(Message message) {
        Host host = HOSTS.get(message.id);
        if (host != null) {
            host.deliver(message);
        } else if (exiting) {
            send(new Message(message.id, Message.CLOSE));
        } else if (message.kind == Message.OPEN) {
            host = Host.of(message);
            HOSTS.put(message.id, host);
            host.start();
        }
    }

    static synchronized void send(Message message) {
        try {
            message.write(TO_AGENT);
        } catch (IOException agentIsGone) {
            // The main thread sees that too, and exits.
        }
    }

    /** Time is counted in beats, so that a JVM that was suspended blames no component. */
    private static void beat(int patience) {
        try {
            while (true) {
                send(new Message(0, Message.BEAT));
                HOSTS.values().forEach(host -> host.age(patience));
                sleep(1000);
            }
        } finally {
            // With nothing to watch over it, the JVM might never end.
            Runtime.getRuntime().halt(1);
        }
    }

    /** The beat goes on meanwhile, and blames a component that takes too long. */
    private static void stopAll() {
        exiting = true;
        HOSTS.values().forEach(Host::blameForExit);
        do {
            HOSTS.values().forEach(Host::end);
            sleep(5);
        } while (HOSTS.values().stream().anyMatch(host -> !host.blamed));
        spawn(() -> {
            sleep(HOOKS_MILLIS);
            Runtime.getRuntime().halt(1);
        });
    }

    static void spawn(Runnable work) {
        Thread thread = new Thread(work, "flume-wal");
        thread.setDaemon(true);
        thread.start();
    }

    /** An interrupt ends it early, and is forgotten: a host knows by other means when to stop. */
    static void sleep(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException early) {
            // As above.
        }
    }
}
