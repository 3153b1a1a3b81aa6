package demo;

import java.io.ByteArrayOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.EventDeliveryException;
import org.apache.flume.Transaction;
import org.apache.flume.conf.Configurable;
import org.apache.flume.sink.AbstractSink;

/** Appends events to the file `1` in the directory `path`, with the habits that `habit` names. */
public class FileSink extends AbstractSink implements Configurable {
    private Context context;

    @Override
    public void configure(Context context) {
        this.context = context;
    }

    private boolean has(String habit) {
        return context.getString("habit", "").contains(habit);
    }

    @Override
    public Status process() throws EventDeliveryException {
        Transaction transaction = getChannel().getTransaction();
        transaction.begin();
        try {
            int taken = append();
            transaction.commit();
            transaction.close();
            return taken == 0 ? Status.BACKOFF : Status.READY;
        } catch (IOException | InterruptedException | RuntimeException failure) {
            if (!has("careless")) {
                transaction.rollback();
                transaction.close();
            }
            if (has("silent")) {
                return Status.BACKOFF;
            }
            throw new EventDeliveryException(failure);
        }
    }

    private int append() throws IOException, InterruptedException {
        ByteArrayOutputStream lines = new ByteArrayOutputStream();
        int taken = 0;
        while (taken < context.getInteger("batchSize", 100)) {
            Event event = getChannel().take();
            if (event != null) {
                taken++;
                lines.write((has("headers") ? event.getHeaders() + " " : "").getBytes(StandardCharsets.UTF_8));
                lines.write(event.getBody());
                lines.write('\n');
            } else if (!has("insistent")) {
                break;
            }
        }
        if (taken > 0) {
            Thread.sleep(has("slow") ? 50 : 0);
            try (OutputStream out = new FileOutputStream(context.getString("path") + "/1", true)) {
                lines.writeTo(out);
            }
        }
        return taken;
    }

    @Override
    public synchronized void stop() {
        System.out.println(getName() + " is stopped");
        super.stop();
    }
}
