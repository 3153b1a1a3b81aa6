package demo;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.EventDeliveryException;
import org.apache.flume.event.EventBuilder;
import org.apache.flume.source.AbstractPollableSource;

/** Counts up to `total`, or says `say.NUMBER`. After each commit it saves its place in the file `position`. */
public class Counter extends AbstractPollableSource {
    private Path position;
    private long total;
    private Context context;

    @Override
    protected void doConfigure(Context context) {
        position = Paths.get(context.getString("position"));
        this.context = context;
        total = context.getLong("total", Long.MAX_VALUE);
    }

    @Override
    protected void doStart() {}

    @Override
    protected void doStop() {}

    @Override
    protected Status doProcess() throws EventDeliveryException {
        try {
            long next = Long.parseLong(Files.readAllLines(position).get(0));
            List<Event> events = new ArrayList<>();
            while (events.size() < 10 && next < total) {
                String body = context.getString("say." + next, Long.toString(next++));
                events.add(EventBuilder.withBody(body, StandardCharsets.UTF_8));
            }
            getChannelProcessor().processEventBatch(events);
            Path draft = Files.write(Paths.get(position + ".new"), Long.toString(next).getBytes(StandardCharsets.UTF_8));
            Files.move(draft, position, StandardCopyOption.ATOMIC_MOVE);
            return events.isEmpty() ? Status.BACKOFF : Status.READY;
        } catch (IOException failure) {
            throw new EventDeliveryException(failure);
        }
    }
}
