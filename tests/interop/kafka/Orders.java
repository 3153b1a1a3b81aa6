import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayInputStream;
import java.io.FileOutputStream;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** What the {@link Judge} can be told to do with one broker. */
final class Orders {
  private static final Map<String, Admin> ADMINS = new ConcurrentHashMap<>();

  /** By broker and topic, a consumer that has read so far, and what it has seen. */
  private static final Map<String, Tail> TAILS = new ConcurrentHashMap<>();

  private record Tail(Consumer<byte[], byte[]> consumer, List<ConsumerRecord<byte[], byte[]>> seen) {}

  private final String broker;
  private final Judge judge;

  Orders(String broker, Judge judge) {
    this.broker = broker;
    this.judge = judge;
  }

  void obey(String verb) throws Exception {
    switch (verb) {
      case "create" -> create(judge.text(), judge.number());
      case "delete" -> admin().deleteTopics(List.of(judge.text())).all().get();
      case "grow" ->
          admin().createPartitions(Map.of(judge.text(), NewPartitions.increaseTo(judge.number()))).all().get();
      case "trim" -> trim(new TopicPartition(judge.text(), 0), judge.number());
      case "produce" -> produce(judge.text(), judge.text());
      case "count" -> judge.say(follow(judge.text(), false).size());
      case "read" -> follow(judge.text(), true).forEach(this::say);
      case "lag" -> judge.say(lag(judge.text(), judge.text()));
      case "members" -> members(judge.text());
      case "rewind" -> rewind(judge.text(), judge.text());
      case "delete-groups" -> deleteGroups(judge.text());
      case "transactions" -> admin().listTransactions().all().get().forEach(judge::say);
      case "allow" -> allow(judge.text(), judge.text(), judge.text(), judge.text());
      case "scram" -> scram(judge.text(), judge.text());
      case "store" -> store(judge.text(), judge.text(), judge.text().toCharArray());
      default -> throw new IllegalArgumentException(verb);
    }
  }

  private Map<String, Object> config() {
    return new HashMap<>(Map.of("bootstrap.servers", broker, "retry.backoff.ms", 20));
  }

  private Admin admin() {
    return ADMINS.computeIfAbsent(broker, it -> Admin.create(config()));
  }

  /** Further arguments are names and values of the topic's settings. */
  private void create(String topic, int partitions) throws Exception {
    Map<String, String> settings = new HashMap<>();
    while (judge.hasMore()) {
      settings.put(judge.text(), judge.text());
    }
    admin().createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(settings))).all().get();
  }

  /**
   * Further arguments are the key, value and header `tag` of each record. The fate is `plain`,
   * `commit` or `abort`. Answers with their partitions.
   */
  private void produce(String topic, String fate) throws Exception {
    Map<String, Object> config = config();
    config.putAll(Map.of("batch.size", 4096, "max.request.size", 30_000_000));
    boolean isTransaction = !fate.equals("plain");
    if (isTransaction) {
      config.put("transactional.id", "judge-" + topic);
    }
    try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
      if (isTransaction) {
        producer.initTransactions();
        producer.beginTransaction();
      }
      List<Future<RecordMetadata>> sent = new ArrayList<>();
      while (judge.hasMore()) {
        var record = new ProducerRecord<>(topic, judge.bytes(), judge.bytes());
        byte[] tag = judge.bytes();
        if (tag != null) {
          record.headers().add("tag", tag);
        }
        sent.add(producer.send(record));
      }
      producer.flush();
      for (var each : sent) {
        judge.say(each.get().partition());
      }
      if (fate.equals("commit")) {
        producer.commitTransaction();
      } else if (fate.equals("abort")) {
        producer.abortTransaction();
      }
    }
  }

  private List<TopicPartition> partitions(String topic) throws Exception {
    var description = admin().describeTopics(List.of(topic)).allTopicNames().get().get(topic);
    return description.partitions().stream().map(it -> new TopicPartition(topic, it.partition())).toList();
  }

  /** Also of transactions that are open. */
  private Map<TopicPartition, Long> ends(String topic) throws Exception {
    Map<TopicPartition, OffsetSpec> wanted = new HashMap<>();
    partitions(topic).forEach(partition -> wanted.put(partition, OffsetSpec.latest()));
    Map<TopicPartition, Long> ends = new HashMap<>();
    admin().listOffsets(wanted).all().get().forEach((it, end) -> ends.put(it, end.offset()));
    return ends;
  }

  /**
   * The committed records so far. To be whole, it waits until every transaction has ended, and the
   * next order starts afresh.
   */
  private List<ConsumerRecord<byte[], byte[]>> follow(String topic, boolean whole) throws Exception {
    Tail tail = TAILS.remove(broker + topic);
    if (tail == null) {
      Map<String, Object> config = config();
      config.putAll(
          Map.of(
              "isolation.level", "read_committed",
              "auto.offset.reset", "earliest",
              "fetch.max.wait.ms", 20,
              "max.poll.records", 100_000));
      var bytes = new ByteArrayDeserializer();
      tail = new Tail(new KafkaConsumer<>(config, bytes, bytes), new ArrayList<>());
      tail.consumer.assign(partitions(topic));
    }
    var consumer = tail.consumer;
    Map<TopicPartition, Long> ends = whole ? ends(topic) : Map.of();
    do {
      consumer.poll(Duration.ofMillis(2)).forEach(tail.seen::add);
    } while (ends.keySet().stream().anyMatch(it -> consumer.position(it) < ends.get(it)));
    if (whole) {
      consumer.close();
    } else {
      TAILS.put(broker + topic, tail);
    }
    return tail.seen;
  }

  private void say(ConsumerRecord<byte[], byte[]> record) {
    judge.say(record.partition());
    judge.say(record.timestamp());
    judge.say(record.key());
    judge.say(record.value());
    StringBuilder headers = new StringBuilder();
    record.headers().forEach(it -> headers.append(it.key() + "=" + new String(it.value(), UTF_8) + ";"));
    judge.say(headers);
  }

  private long lag(String group, String topic) throws Exception {
    var offsets = admin().listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
    long lag = 0;
    for (var end : ends(topic).entrySet()) {
      OffsetAndMetadata offset = offsets.get(end.getKey());
      lag += end.getValue() - (offset == null ? 0 : offset.offset());
    }
    return lag;
  }

  /** Answers with the number of partitions that each member has. */
  private void members(String group) throws Exception {
    if (admin().listGroups().all().get().stream().anyMatch(it -> it.groupId().equals(group))) {
      var description = admin().describeConsumerGroups(List.of(group)).all().get().get(group);
      description.members().forEach(it -> judge.say(it.assignment().topicPartitions().size()));
    }
  }

  private void rewind(String group, String topic) throws Exception {
    Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
    partitions(topic).forEach(partition -> offsets.put(partition, new OffsetAndMetadata(0)));
    admin().alterConsumerGroupOffsets(group, offsets).all().get();
  }

  private void trim(TopicPartition partition, int oldest) throws Exception {
    admin().deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(oldest))).all().get();
  }

  private void deleteGroups(String prefix) throws Exception {
    var names = admin().listGroups().all().get().stream().map(GroupListing::groupId);
    var doomed = names.filter(name -> name.startsWith(prefix)).toList();
    admin().deleteConsumerGroups(doomed).all().get();
    doomed.forEach(judge::say);
  }

  private void allow(String user, String operation, String type, String prefix) throws Exception {
    var resource = new ResourcePattern(ResourceType.fromString(type), prefix, PatternType.PREFIXED);
    var entry =
        new AccessControlEntry("User:" + user, "*", AclOperation.fromString(operation), AclPermissionType.ALLOW);
    admin().createAcls(List.of(new AclBinding(resource, entry))).all().get();
  }

  private void scram(String user, String password) throws Exception {
    var info = new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096);
    admin().alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(user, info, password))).all().get();
  }

  /** Writes a key store of this type. Further arguments are a certificate and maybe its key, in DER. */
  private void store(String type, String path, char[] password) throws Exception {
    KeyStore store = KeyStore.getInstance(type);
    store.load(null, null);
    var certificate =
        CertificateFactory.getInstance("X.509").generateCertificate(new ByteArrayInputStream(judge.bytes()));
    if (judge.hasMore()) {
      var key = KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(judge.bytes()));
      store.setKeyEntry("own", key, password, new Certificate[] {certificate});
    } else {
      store.setCertificateEntry("trusted", certificate);
    }
    try (var file = new FileOutputStream(path)) {
      store.store(file, password);
    }
  }
}
