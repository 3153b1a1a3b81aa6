package flumewal;

import java.util.Collections;
import org.apache.flume.Channel;
import org.apache.flume.ChannelException;
import org.apache.flume.ChannelSelector;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.PollableSource;
import org.apache.flume.Source;
import org.apache.flume.channel.BasicChannelSemantics;
import org.apache.flume.channel.BasicTransactionSemantics;
import org.apache.flume.channel.ChannelProcessor;
import org.apache.flume.channel.ReplicatingChannelSelector;

/** Runs a source. A commit of its events returns once the agent has synced them. */
final class SourceHost extends Host {
    /** Many sources ask for no pause at all, and would keep a core busy. */
    private static final long MIN_PAUSE_MILLIS = 10;
    private static final long FAILURE_PAUSE_MILLIS = 1000;

    private Source source;

    /** Held while a commit is numbered and sent, so that the agent's answers come in that order. */
    private final Object sending = new Object();
    private long sent;
    /** Guards what follows. */
    private final Object answers = new Object();
    private long synced;
    private boolean abandoned;

    SourceHost(Message opening) {
        super(opening);
    }

    @Override
    int open() throws Exception {
        source = instance(Source.class);
        Channel channel = new BasicChannelSemantics() {
            @Override
            protected BasicTransactionSemantics createTransaction() {
                return new Puts();
            }
        };
        channel.setName("flume-wal");
        channel.start();
        ChannelSelector selector = new ReplicatingChannelSelector();
        selector.setChannels(Collections.singletonList(channel));
        selector.configure(new Context());
        source.setChannelProcessor(new ChannelProcessor(selector) {
            @Override
            public void processEvent(Event event) {
                Events one = new Events(256);
                one.add(event);
                store(one, true);
            }
        });
        return SLOW;
    }

    @Override
    boolean stopsAtWork() {
        return true;
    }

    /** Nothing here counts as a hang: a source may wait for ever, even in `start`. */
    @Override
    void serve() {
        boolean draining = opening.number == 1;
        if (source instanceof PollableSource) {
            launch(source);
            poll((PollableSource) source, draining);
        } else if (!draining) {
            launch(source);
        }
        if (draining) {
            Sidecar.send(message(Message.DONE));
        }
    }

    private void poll(PollableSource polled, boolean draining) {
        boolean failing = false;
        for (long idle = 0; !ending.get(); ) {
            PollableSource.Status status;
            try {
                status = polled.process();
            } catch (OutOfMemoryError failure) {
                throw failure;
            } catch (Throwable failure) {
                failing = true;
                if (!ending.get()) {
                    report(Message.MISHAP, explain(failure));
                    pause(FAILURE_PAUSE_MILLIS);
                }
                continue;
            }
            if (failing) {
                failing = false;
                report(Message.MISHAP, "");
            }
            idle = status == PollableSource.Status.BACKOFF ? idle + 1 : 0;
            if (idle > 0 && draining) {
                return;
            } else if (idle > 0) {
                pause(Math.min(idle * polled.getBackOffSleepIncrement(), polled.getMaxBackOffSleepInterval()));
            }
        }
    }

    private void pause(long millis) {
        if (!ending.get()) {
            Sidecar.sleep(Math.max(millis, MIN_PAUSE_MILLIS));
        }
    }

    @Override
    void deliver(Message message) {
        if (message.kind != Message.WORK) {
            super.deliver(message);
            return;
        }
        synchronized (answers) {
            synced += message.number;
            answers.notifyAll();
        }
    }

    @Override
    void abandon() {
        synchronized (answers) {
            abandoned = true;
            answers.notifyAll();
        }
    }

    /** An interrupt does not end the wait: the source would send again what may be stored. */
    private void store(Events events, boolean single) {
        Message put = message(Message.WORK);
        put.events = events;
        put.number = single ? 1 : 0;
        long number;
        synchronized (sending) {
            number = ++sent;
            Sidecar.send(put);
        }
        boolean interrupted = false;
        boolean stored;
        synchronized (answers) {
            while (synced < number && !abandoned) {
                try {
                    answers.wait();
                } catch (InterruptedException later) {
                    interrupted = true;
                }
            }
            stored = synced >= number;
        }
        if (!stored) {
            throw stopping();
        }
        if (interrupted) {
            currentThread().interrupt();
        }
    }

    private final class Puts extends BasicTransactionSemantics {
        private final Events events = new Events(256);

        @Override
        protected void doPut(Event event) {
            int before = events.size;
            try {
                events.add(event);
            } catch (RuntimeException unfit) {
                events.size = before;
                throw unfit;
            }
        }

        @Override
        protected Event doTake() {
            throw new ChannelException("a source cannot take events from its channel");
        }

        @Override
        protected void doCommit() {
            if (events.size > 0) {
                store(events, false);
            }
        }

        @Override
        protected void doRollback() {}
    }
}
