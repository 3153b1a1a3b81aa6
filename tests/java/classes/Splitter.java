package demo;

import java.util.ArrayList;
import java.util.List;
import org.apache.flume.Event;
import org.apache.flume.event.EventBuilder;
import org.apache.flume.interceptor.Interceptor;

/** Makes an event of each byte. It was only ever used behind a source that puts lists. */
public class Splitter extends Stamp {
    @Override
    public Event intercept(Event event) {
        return null;
    }

    @Override
    public List<Event> intercept(List<Event> events) {
        List<Event> bytes = new ArrayList<>();
        for (Event event : events) {
            for (byte one : event.getBody()) {
                bytes.add(EventBuilder.withBody(new byte[] {one}));
            }
        }
        return bytes;
    }

    public static class Builder extends Stamp.Builder {
        @Override
        public Interceptor build() {
            return new Splitter();
        }
    }
}
