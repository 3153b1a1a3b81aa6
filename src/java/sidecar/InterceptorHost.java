package flumewal;

import java.util.ArrayList;
import java.util.List;
import org.apache.flume.Event;
import org.apache.flume.interceptor.Interceptor;

/** Runs an interceptor on each batch that comes. interceptor.rs chooses the way. */
final class InterceptorHost extends Host {
    private static final int LISTS = 0;
    private static final int LISTS_OF_ONE = 1;

    /** The batch size of most of Flume's sources, which is what a class was written for. */
    private static final int LIST_EVENTS = 100;

    private Interceptor interceptor;
    /** The index of the event in hand, unless a list is. */
    private volatile int position;

    InterceptorHost(Message opening) {
        super(opening);
    }

    @Override
    int open() throws Exception {
        interceptor = instance(Interceptor.Builder.class).build();
        stopper = interceptor::close;
        interceptor.initialize();
        return 1;
    }

    @Override
    void locate(Message failure) {
        failure.number = position;
    }

    @Override
    void serve() {
        while (true) {
            position = -1;
            Message work = next();
            Message answer = message(Message.DONE);
            answer.events = new Events(work.events.size + work.events.size / 4);
            while (work.events.hasNext() && answer.kind == Message.DONE) {
                work();
                answer = pass(work, answer);
            }
            // What a class does once it is being stopped says nothing of the events.
            if (!ending.get()) {
                Sidecar.send(answer);
            }
        }
    }

    /** Takes one step, and gives the answer so far. A lack of memory ends the JVM. */
    private Message pass(Message work, Message answer) {
        int before = answer.events.size;
        try {
            if (work.number == LISTS) {
                passList(work.events, LIST_EVENTS, answer.events);
                answer.rest += LIST_EVENTS;
            } else {
                passOne(work, answer.events);
            }
        } catch (OutOfMemoryError failure) {
            throw failure;
        } catch (Throwable failure) {
            answer.events.size = before;
            Message mishap = message(work.number == LISTS ? Message.FAILED : Message.MISHAP);
            mishap.text = name(failure);
            if (work.number == LISTS) {
                mishap.events = answer.events;
                mishap.rest = answer.rest;
                return mishap;
            }
            mishap.number = position;
            mishap.rest = failure instanceof LinkageError ? 1 : 0;
            Sidecar.send(mishap);
        }
        return answer;
    }

    private void passList(Events in, int most, Events out) {
        List<Event> events = new ArrayList<>(most);
        while (events.size() < most && in.hasNext()) {
            events.add(in.next());
        }
        List<Event> passed = interceptor.intercept(events);
        if (passed == null) {
            throw new Events.Unfit("intercept(List) gave null, which Flume refuses too");
        }
        for (Event event : passed) {
            add(event, out);
        }
    }

    private void passOne(Message work, Events out) {
        position++;
        if (work.rest == 1) {
            report(Message.BEAT, "");
        }
        if (work.number == LISTS_OF_ONE) {
            passList(work.events, 1, out);
        } else {
            add(interceptor.intercept(work.events.next()), out);
        }
    }

    private static void add(Event event, Events out) {
        if (event != null) {
            out.add(event);
        }
    }
}
