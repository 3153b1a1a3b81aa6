package flumewal;

import java.util.ArrayList;
import java.util.List;
import org.apache.flume.Event;
import org.apache.flume.interceptor.Interceptor;

/** Runs an interceptor on each batch that comes. interceptor.rs says what each way is for. */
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
            Events in = next().events;
            Message answer = message(Message.DONE);
            answer.events = new Events(in.size + in.size / 4);
            while (in.hasNext()) {
                work();
                if (opening.number == LISTS) {
                    passList(in, LIST_EVENTS, answer.events);
                } else {
                    passOne(in, answer.events);
                }
            }
            // What a class does once it is being stopped says nothing of the events.
            if (!ending.get()) {
                Sidecar.send(answer);
            }
        }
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
            pass(event, out);
        }
    }

    /** A class that cannot be linked is no event's fault, and neither is a lack of memory. */
    private void passOne(Events in, Events out) {
        position++;
        int before = out.size;
        try {
            if (opening.number == LISTS_OF_ONE) {
                passList(in, 1, out);
            } else {
                pass(interceptor.intercept(in.next()), out);
            }
        } catch (LinkageError | OutOfMemoryError failure) {
            throw failure;
        } catch (Throwable failure) {
            out.size = before;
            // An exception's message may quote the event.
            String threw = "threw " + failure.getClass().getName() + place(failure.getStackTrace());
            report(Message.MISHAP, failure instanceof Events.Unfit ? failure.getMessage() : threw);
        }
    }

    private static void pass(Event event, Events out) {
        if (event != null) {
            out.add(event);
        }
    }
}
