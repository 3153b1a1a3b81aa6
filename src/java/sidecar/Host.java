package flumewal;

import java.lang.reflect.Constructor;
import java.util.Arrays;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.flume.ChannelException;
import org.apache.flume.Context;
import org.apache.flume.NamedComponent;
import org.apache.flume.conf.Configurables;
import org.apache.flume.lifecycle.LifecycleAware;
import org.apache.flume.lifecycle.LifecycleState;

/** The thread and the life of one component. */
abstract class Host extends Thread {
    /** A sink, or any start, may take this many times as long as an interceptor does. */
    static final int SLOW = 10;

    private static final int MAX_TEXT = 100_000;

    final Message opening;
    final AtomicBoolean ending = new AtomicBoolean();
    /** Whether the JVM exits because of this component, which then cannot be stopped. */
    volatile boolean blamed;
    /** Stops the component, once that is due. */
    volatile Runnable stopper = () -> {};

    private final String[] words;
    private final BlockingQueue<Message> inbox = new LinkedBlockingQueue<>();
    /** The beats since the last sign of progress, or -1 while none is expected. */
    private final AtomicInteger beats = new AtomicInteger(-1);
    private volatile int slowness = SLOW;
    private int stoppingBeats;
    private volatile boolean hasRefused;

    Host(Message opening) {
        this.opening = opening;
        words = opening.text.split(" ", 3);
        setName(words[0] + " " + words[2]);
    }

    static Host of(Message opening) {
        return opening.text.startsWith("sink") ? new SinkHost(opening)
            : opening.text.startsWith("source") ? new SourceHost(opening) : new InterceptorHost(opening);
    }

    /** Makes the component, and gives how many times an interceptor's time it may take for a step. */
    abstract int open() throws Exception;

    /** Works until the component is to end. */
    abstract void serve() throws Exception;

    /** Adds to a report of failure how far the component came. */
    void locate(Message failure) {}

    /** How many seconds it may take to stop. */
    int stopSeconds(int patience) {
        return Math.min(patience, Sidecar.exiting ? 2 : 10);
    }

    /** Whether `stop` may be what ends its thread. Otherwise, as in Flume, it comes after that. */
    boolean stopsAtWork() {
        return false;
    }

    /** The agent will answer no more. */
    void abandon() {}

    @Override
    public void run() {
        try {
            work();
            slowness = open();
            rest();
            Sidecar.send(message(Message.DONE));
            serve();
        } catch (OutOfMemoryError failure) {
            giveUp("ran out of memory (-Xmx gives the JVM more)");
        } catch (Throwable failure) {
            if (!ending.get()) {
                report(Message.FAILED, describe(failure));
            }
        }
        rest();
    }

    <T> T instance(Class<T> role) throws Exception {
        Class<?> found = Class.forName(words[1]);
        if (!role.isAssignableFrom(found)) {
            throw new Events.Unfit("it does not implement " + role.getName());
        }
        Constructor<?> constructor = found.getDeclaredConstructor();
        constructor.setAccessible(true);
        T made = role.cast(constructor.newInstance());
        if (made instanceof NamedComponent) {
            ((NamedComponent) made).setName(words[2]);
        }
        Configurables.configure(made, new Context(opening.events.next().getHeaders()));
        return made;
    }

    /** Flume's base classes log what their `doStart` throws, and only change their state. */
    void launch(LifecycleAware component) {
        stopper = component::stop;
        component.start();
        if (component.getLifecycleState() == LifecycleState.ERROR) {
            throw new Events.Unfit("it did not start; the log has what it said");
        }
    }

    /** Called by the thread that reads the socket, so it never blocks. */
    void deliver(Message message) {
        if (message.kind != Message.CLOSE) {
            inbox.add(message);
            return;
        }
        if (message.number == 1) {
            abandon();
        }
        end();
    }

    /** Waits for work. */
    Message next() {
        rest();
        while (!ending.get()) {
            try {
                Message message = inbox.take();
                if (message.kind == Message.WORK) {
                    work();
                    return message;
                }
            } catch (InterruptedException stray) {
                // A class may leave its thread interrupted. That ends nothing.
            }
        }
        throw stopping();
    }

    /** Slows a class that catches this and tries again, which would flood the log. */
    ChannelException stopping() {
        if (hasRefused) {
            Sidecar.sleep(500);
        }
        hasRefused = true;
        return new ChannelException("the component is being stopped");
    }

    /** Stops the component: first it may finish its step, and then it is interrupted. */
    void end() {
        if (ending.getAndSet(true) || blamed) {
            return;
        }
        inbox.add(message(Message.CLOSE));
        Sidecar.spawn(() -> {
            Message closed = message(Message.CLOSE);
            try {
                join(500);
                interrupt();
                join(stopsAtWork() ? 500 : 0);
                closed.number = stopQuietly() ? 0 : 1;
                join();
            } catch (InterruptedException nobodyDoes) {
                return;
            }
            Sidecar.send(closed);
            Sidecar.HOSTS.remove(opening.id);
        });
    }

    /** Tells whether it did so without an exception. */
    private boolean stopQuietly() {
        try {
            stopper.run();
            return true;
        } catch (Throwable failure) {
            System.err.println(getName() + " failed to stop: " + describe(failure));
            return false;
        }
    }

    final void work() {
        beats.lazySet(0);
    }

    final void rest() {
        beats.set(-1);
    }

    /** A thread cannot be killed, so one that hangs takes the JVM with it. */
    void age(int patience) {
        long limit = (long) patience * slowness;
        if (blamed) {
            return;
        } else if (ending.get() && ++stoppingBeats > stopSeconds(patience)) {
            giveUp("did not stop within " + stopSeconds(patience) + " s, and what it still held may be lost");
        } else if (beats.updateAndGet(count -> count < 0 ? count : count + 1) > limit) {
            giveUp("hung for over " + limit + " s" + place(getStackTrace()));
        }
    }

    private void giveUp(String why) {
        blame(why);
        Sidecar.spawn(() -> System.exit(1));
    }

    void blameForExit() {
        StackTraceElement[] stack = getStackTrace();
        if (!blamed && Arrays.stream(stack).anyMatch(frame -> frame.toString().contains("java.lang.Runtime.exit("))) {
            blame("called System.exit" + place(stack));
        }
    }

    private void blame(String why) {
        blamed = true;
        report(Message.FATAL, why);
    }

    Message message(int kind) {
        return new Message(opening.id, kind);
    }

    void report(int kind, String text) {
        Message message = message(kind);
        message.text = text.substring(0, Math.min(text.length(), MAX_TEXT));
        locate(message);
        Sidecar.send(message);
    }

    /** What was thrown and where, without the exception's message, which may quote an event. */
    String name(Throwable failure) {
        Throwable root = root(failure);
        boolean isPlain = root instanceof Events.Unfit || root instanceof ClassNotFoundException || root instanceof LinkageError;
        return isPlain ? describe(root) : "threw " + root.getClass().getName() + place(root.getStackTrace());
    }

    /** As `name`, with a second line that is for the log alone. */
    String explain(Throwable failure) {
        return name(failure) + "\n" + describe(failure);
    }

    private static Throwable root(Throwable failure) {
        Throwable root = failure;
        for (int depth = 0; depth < 20 && root.getCause() != null; depth++) {
            root = root.getCause();
        }
        return root;
    }

    /** A failure and its first cause. */
    private String describe(Throwable failure) {
        Throwable root = root(failure);
        if (root instanceof Events.Unfit) {
            return root.getMessage();
        }
        String outer = root == failure || failure.getMessage() == null ? "" : failure + ", caused by ";
        return (outer + root + place(root.getStackTrace())).replace('\n', ' ');
    }

    /** The innermost place in the component's own class or else, failing that, outside the JDK. */
    private String place(StackTraceElement[] stack) {
        String own = words[1].split("\\$")[0];
        StackTraceElement best = null;
        for (StackTraceElement frame : stack) {
            if (frame.getClassName().startsWith(own)) {
                best = frame;
                break;
            }
            if (best == null && !frame.getClassName().matches("(javax?|jdk|sun|flumewal)\\..*")) {
                best = frame;
            }
        }
        return best == null ? "" : " at " + best.toString().replaceFirst(".*/", "");
    }
}
