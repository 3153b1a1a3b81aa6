package demo;

import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.flume.Event;
import org.apache.flume.interceptor.Interceptor;

/** Sets the header `type` by how the body starts. The benchmark times it too. */
public class Router extends Stamp {
    @Override
    public Event intercept(Event event) {
        String body = new String(event.getBody(), StandardCharsets.UTF_8);
        event.getHeaders().put("type", body.startsWith("hello") ? "hello" : body.startsWith("hi") ? "hi" : "other");
        return event;
    }

    @Override
    public List<Event> intercept(List<Event> events) {
        events.forEach(this::intercept);
        return events;
    }

    public static class Builder extends Stamp.Builder {
        @Override
        public Interceptor build() {
            return new Router();
        }
    }
}
