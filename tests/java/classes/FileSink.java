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
    private final ByteArrayOutputStream hoard = new ByteArrayOutputStream();
    private Context context;

    @Override
    public void configure(Context context) {
        this.context = context;
        if (has("fussy")) {
            System.exit(1);
        }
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
        } catch (IOException | RuntimeException failure) {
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

    private int append() throws IOException {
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
        if (has("numeric") && taken > 0) {
            Long.parseLong(lines.toString("UTF-8").trim());
        }
        if (has("hoarding")) {
            lines.writeTo(hoard);
        } else if (taken > 0) {
            write(lines, has("slow") ? 50 : 0);
        }
        return taken;
    }

    private void write(ByteArrayOutputStream lines, long delay) throws IOException {
        try {
            if (has("heedless")) {
                System.out.println("it begins to write");
                Thread.sleep(Long.MAX_VALUE);
            }
            Thread.sleep(delay);
        } catch (InterruptedException ignored) {
            return;
        }
        try (OutputStream out = new FileOutputStream(context.getString("path") + "/1", true)) {
            lines.writeTo(out);
        }
    }

    @Override
    public synchronized void stop() {
        try {
            if (has("hoarding")) {
                write(hoard, 9000);
            }
        } catch (IOException failure) {
            throw new IllegalStateException(failure);
        }
        System.out.println(getName() + " is stopped");
        super.stop();
    }
}
