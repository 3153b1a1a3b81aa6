import java.io.StringReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.utils.Time;

/** A broker that is its own controller, in the current directory. See peers/kafka. */
public final class Broker {
  private static final String DEFAULTS =
      """
      process.roles=broker,controller
      node.id=1
      log.dirs=logs
      controller.listener.names=CONTROLLER
      inter.broker.listener.name=PLAINTEXT
      listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      offsets.topic.replication.factor=1
      offsets.topic.num.partitions=2
      transaction.state.log.replication.factor=1
      transaction.state.log.min.isr=1
      transaction.state.log.num.partitions=2
      group.initial.rebalance.delay.ms=0
      log.cleaner.dedupe.buffer.size=4194304
      # A broker that was killed is let back in once its session has ended.
      broker.heartbeat.interval.ms=500
      broker.session.timeout.ms=4000
      """;

  private Broker() {}

  /** The first argument is the first of two free ports. */
  public static void main(String[] args) throws Exception {
    int port = Integer.parseInt(args[0]);
    String address = "127.0.0.1:" + port;
    String controller = "127.0.0.1:" + (port + 1);
    Properties properties = new Properties();
    properties.load(new StringReader(DEFAULTS));
    properties.put("controller.quorum.voters", "1@" + controller);
    properties.put("listeners", "PLAINTEXT://" + address + ",CONTROLLER://" + controller);
    properties.put("advertised.listeners", "PLAINTEXT://" + address);
    for (String arg : args) {
      String[] pair = arg.split("=", 2);
      if (pair[0].matches("listener\\.\\w+")) {
        addListener(properties, pair[0].split("\\.")[1], pair[1].split(":"));
      } else if (pair.length == 2) {
        properties.put(pair[0], pair[1]);
      }
    }
    Path more = Path.of("more.properties");
    if (Files.exists(more)) {
      properties.load(new StringReader(Files.readString(more)));
    }
    format(properties);
    new KafkaRaftServer(KafkaConfig.fromProps(properties, false), Time.SYSTEM).startup();
    System.out.println(address);
  }

  private static void addListener(Properties properties, String name, String[] parts) {
    append(properties, "listener.security.protocol.map", name + ":" + parts[0]);
    append(properties, "listeners", name + "://127.0.0.1:" + parts[1]);
    append(properties, "advertised.listeners", name + "://127.0.0.1:" + parts[2]);
  }

  private static void append(Properties properties, String key, String item) {
    properties.put(key, properties.get(key) + "," + item);
  }

  private static void format(Properties properties) throws Exception {
    if (Files.exists(Path.of("logs/meta.properties"))) {
      return;
    }
    try (var file = Files.newBufferedWriter(Path.of("server.properties"))) {
      properties.store(file, null);
    }
    String id = "--cluster-id=" + Uuid.randomUuid();
    StorageTool.execute(new String[] {"format", id, "--config=server.properties"}, System.err);
  }
}
