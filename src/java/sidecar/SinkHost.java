package flumewal;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.apache.flume.ChannelException;
import org.apache.flume.Event;
import org.apache.flume.Sink;
import org.apache.flume.channel.BasicChannelSemantics;
import org.apache.flume.channel.BasicTransactionSemantics;

/**
 * Runs a sink in turns. The agent begins one, with or without more events, and its end tells how
 * many more are committed. Between turns the sink's thread waits, outside `process` or, for a sink
 * that will not return without an event, inside `take`.
 */
final class SinkHost extends Host {
    private static final long MILLI = 1_000_000;
    /** The longest that commits go untold, so what a crash repeats. */
    private static final long TURN_NANOS = 200 * MILLI;
    /** How long `take` goes on giving null before it waits for more. */
    private static final long HUNGER_NANOS = 10 * MILLI;
    /** How long a sink may ignore the events that are there. */
    private static final long NEGLECT_NANOS = 2000 * MILLI;
    private static final int MAX_TAKES = 100_000;

    private static final class Slot {
        Event event;
        boolean taken;
        boolean committed;
    }

    private final Queue channel = new Queue();
    private Sink sink;

    /** Guards what follows, since a sink may have threads of its own. */
    private final Object lock = new Object();
    /** All from the oldest event that is not committed, and those of them that can be taken. */
    private final Deque<Slot> window = new ArrayDeque<>();
    private final Deque<Slot> ready = new ArrayDeque<>();
    private int committed;
    private boolean rolledBack;
    private boolean tookAny;

    private long turnBegan;
    /** It starts short, so that a sink which soon takes the JVM down still gets a little further. */
    private long turnNanos;
    private boolean hungry;
    private long hungrySince;

    SinkHost(Message opening) {
        super(opening);
    }

    @Override
    int open() throws Exception {
        sink = instance(Sink.class);
        channel.setName("flume-wal");
        channel.start();
        sink.setChannel(channel);
        launch(sink);
        return SLOW;
    }

    /** Many a sink sends what it has committed only when it is stopped. */
    @Override
    int stopSeconds(int patience) {
        return patience;
    }

    @Override
    void locate(Message failure) {
        synchronized (lock) {
            failure.number = committed;
            failure.rest = (int) window.stream().filter(slot -> slot.taken).count();
            committed = 0;
        }
    }

    @Override
    void serve() {
        beginTurn();
        while (true) {
            String failure = process();
            if (ending.get()) {
                return;
            } else if (failure != null) {
                ((Takes) channel.getTransaction()).discard();
                report(Message.FAILED, failure);
                beginTurn();
            } else if (isTurnOver(true)) {
                nextTurn();
            }
        }
    }

    /** Gives what went wrong, if anything did. Many sinks catch it all, and only roll back. */
    private String process() {
        hungry = false;
        Sink.Status status;
        try {
            status = sink.process();
        } catch (OutOfMemoryError failure) {
            throw failure;
        } catch (Throwable failure) {
            return explain(failure);
        }
        synchronized (lock) {
            if (rolledBack) {
                return "it rolled its transaction back";
            }
            if (tookAny || ready.isEmpty()) {
                return null;
            }
        }
        Sidecar.sleep(status == Sink.Status.READY ? 1 : 50);
        return System.nanoTime() - turnBegan > NEGLECT_NANOS ? "it takes no events" : null;
    }

    private boolean isTurnOver(boolean orIfEmpty) {
        synchronized (lock) {
            return orIfEmpty && ready.isEmpty() || committed > 0 && System.nanoTime() - turnBegan > turnNanos;
        }
    }

    private void nextTurn() {
        Message done = message(Message.DONE);
        synchronized (lock) {
            done.number = committed;
            done.rest = ready.size();
            committed = 0;
        }
        Sidecar.send(done);
        turnNanos = Math.min(TURN_NANOS, 4 * turnNanos + MILLI / 100);
        beginTurn();
    }

    private void beginTurn() {
        Message work = next();
        synchronized (lock) {
            if (work.number == 1) {
                window.clear();
                ready.clear();
                committed = 0;
            }
            while (work.events.hasNext()) {
                Slot slot = new Slot();
                slot.event = work.events.next();
                window.add(slot);
                ready.add(slot);
            }
            rolledBack = false;
            tookAny = false;
        }
        turnBegan = System.nanoTime();
    }

    /** Ends the turn of a sink that stays in `process`, but for which it is over. */
    private void pace(boolean holdsEvents) {
        boolean empty;
        synchronized (lock) {
            empty = ready.isEmpty();
        }
        if (empty && !hungry) {
            hungrySince = System.nanoTime();
        }
        hungry = empty;
        if (empty ? System.nanoTime() - hungrySince > HUNGER_NANOS : !holdsEvents && isTurnOver(false)) {
            nextTurn();
        }
    }

    private final class Queue extends BasicChannelSemantics {
        @Override
        protected BasicTransactionSemantics createTransaction() {
            return new Takes();
        }
    }

    private final class Takes extends BasicTransactionSemantics {
        private final List<Slot> slots = new ArrayList<>();

        @Override
        protected void doPut(Event event) {
            throw new ChannelException("a sink cannot put events into its channel");
        }

        @Override
        protected Event doTake() {
            if (ending.get()) {
                throw stopping();
            }
            if (slots.size() >= MAX_TAKES) {
                throw new ChannelException("a transaction holds at most " + MAX_TAKES + " events");
            }
            if (currentThread() == SinkHost.this) {
                pace(!slots.isEmpty());
            }
            synchronized (lock) {
                Slot slot = ready.poll();
                if (slot == null) {
                    return null;
                }
                slot.taken = true;
                tookAny = true;
                slots.add(slot);
                return slot.event;
            }
        }

        @Override
        protected void doCommit() {
            // It may have been interrupted, and have made light of that.
            if (ending.get()) {
                return;
            }
            synchronized (lock) {
                slots.forEach(slot -> slot.committed = true);
                for (; !window.isEmpty() && window.peek().committed; committed++) {
                    window.remove();
                }
                rolledBack &= slots.isEmpty();
            }
            if (!slots.isEmpty() && currentThread() == SinkHost.this) {
                work();
            }
        }

        @Override
        protected void doRollback() {
            synchronized (lock) {
                for (int at = slots.size() - 1; at >= 0; at--) {
                    ready.addFirst(slots.get(at));
                }
                rolledBack |= !slots.isEmpty();
            }
        }

        /** A sink that failed may have left it open, and could then never begin another. */
        void discard() {
            if (getState() == State.OPEN) {
                rollback();
            }
            close();
        }
    }
}
