import java.io.OutputStream;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import javax.crypto.spec.SecretKeySpec;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.channel.file.FileChannel;
import org.apache.flume.event.EventBuilder;

/**
 * Drives Flume's own file channel. `write DIR` leaves a backlog of each kind in a folder of DIR, and
 * `read DIR...` prints how many events Flume would deliver from each.
 */
public final class Backlogs {
    private final FileChannel channel = new FileChannel();
    private int next;

    private Backlogs(Path dir, Map<String, String> more) {
        Context context = new Context(more);
        context.put("checkpointDir", dir.resolve("checkpoint").toString());
        String second = Files.exists(dir.resolve("more")) ? "," + dir.resolve("more") : "";
        context.put("dataDirs", dir.resolve("data") + second);
        context.put("capacity", "1000");
        context.put("transactionCapacity", "1000");
        context.put("checkpointInterval", "3600000");
        context.put("minimumRequiredSpace", "1048576");
        channel.setName(dir.getFileName().toString());
        channel.configure(context);
        channel.start();
    }

    public static void main(String[] args) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        if (args[0].equals("write")) {
            Path dir = Path.of(args[1]);
            stopped(dir.resolve("stopped"), Map.of());
            stopped(dir.resolve("encrypted"), encryption(dir));
            killed(dir.resolve("killed"));
            inFlight(dir.resolve("in-flight"));
        } else {
            for (int at = 1; at < args.length; at++) {
                System.out.println(new Backlogs(Path.of(args[at]), Map.of()).count());
            }
        }
        // As a kill does: no channel that is still open gets to write anything.
        Runtime.getRuntime().halt(0);
    }

    /** Leaves the events from 250 to 899. */
    private static void stopped(Path dir, Map<String, String> more) throws Exception {
        Backlogs flume = new Backlogs(dir, more);
        flume.put(900);
        flume.take(250);
        flume.channel.stop();
    }

    /** Leaves the same, with a put and a take that are open, and no checkpoint of any of it. */
    private static void killed(Path dir) throws Exception {
        Backlogs flume = new Backlogs(dir, Map.of());
        flume.put(900);
        flume.take(250);
        flume.new Open().take(30);
        flume.new Open().put(30);
    }

    /**
     * Leaves those from 830 to 1549, in many logs of two directories. The checkpoint's ring has
     * wrapped, and it has open transactions that end in each possible way.
     */
    private static void inFlight(Path dir) throws Exception {
        Files.createDirectories(dir.resolve("more"));
        Backlogs flume = new Backlogs(dir, Map.of("maxFileSize", "30000"));
        flume.put(900);
        flume.take(800);
        flume.put(600);
        Open delivered = flume.new Open().take(10);
        Open retried = flume.new Open().take(40);
        flume.new Open().take(25);
        Open accepted = flume.new Open().put(50);
        Open refused = flume.new Open().put(7);
        flume.new Open().put(7);
        flume.checkpoint();
        delivered.commit();
        retried.rollback();
        flume.take(20);
        accepted.commit();
        refused.rollback();
    }

    private static Map<String, String> encryption(Path dir) throws Exception {
        char[] password = "password".toCharArray();
        KeyStore store = KeyStore.getInstance("JCEKS");
        store.load(null, null);
        store.setKeyEntry("key", new SecretKeySpec(new byte[16], "AES"), password, null);
        try (OutputStream out = Files.newOutputStream(dir.resolve("keys"))) {
            store.store(out, password);
        }
        Files.writeString(dir.resolve("password"), new String(password));
        Map<String, String> keys = new HashMap<>();
        keys.put("encryption.activeKey", "key");
        keys.put("encryption.cipherProvider", "AESCTRNOPADDING");
        keys.put("encryption.keyProvider", "JCEKSFILE");
        keys.put("encryption.keyProvider.keyStoreFile", dir.resolve("keys").toString());
        keys.put("encryption.keyProvider.keyStorePasswordFile", dir.resolve("password").toString());
        keys.put("encryption.keyProvider.keys", "key");
        return keys;
    }

    private void put(int count) throws Exception {
        for (int left = count; left > 0; left -= 100) {
            new Open().put(Math.min(left, 100)).commit();
        }
    }

    private void take(int count) throws Exception {
        new Open().take(count).commit();
    }

    private int count() {
        int count = 0;
        channel.getTransaction().begin();
        while (channel.take() != null) {
            count++;
        }
        return count;
    }

    /** Flume has no public way to ask for one. */
    private void checkpoint() throws Exception {
        Field field = FileChannel.class.getDeclaredField("log");
        field.setAccessible(true);
        Object log = field.get(channel);
        Method write = log.getClass().getDeclaredMethod("writeCheckpoint", Boolean.class);
        write.setAccessible(true);
        write.invoke(log, true);
    }

    /** A transaction, on the thread that Flume ties it to. */
    private final class Open {
        private final ExecutorService thread = Executors.newSingleThreadExecutor();

        Open() throws Exception {
            run(() -> channel.getTransaction().begin());
        }

        Open put(int count) throws Exception {
            for (int done = 0; done < count; done++, next++) {
                byte[] body = ("line " + next + "\n\u00ff").getBytes(StandardCharsets.ISO_8859_1);
                Event event = EventBuilder.withBody(body, Map.of("n", "" + next, "\u65e5", ""));
                run(() -> channel.put(event));
            }
            return this;
        }

        Open take(int count) throws Exception {
            for (int done = 0; done < count; done++) {
                run(channel::take);
            }
            return this;
        }

        void commit() throws Exception {
            run(() -> channel.getTransaction().commit());
        }

        void rollback() throws Exception {
            run(() -> channel.getTransaction().rollback());
        }

        private void run(Runnable step) throws Exception {
            thread.submit(step).get();
        }
    }
}
