import java.io.IOException;
import java.io.InputStream;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.avro.file.DataFileStream;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.util.ReflectionUtils;

/** Prints the events of a file as lines, through Hadoop's and Avro's own readers. */
final class Readers {
  /** Hadoop's classes for these need native libraries that Maven lacks, so Trino's stand in. */
  private static final Map<String, String> STAND_INS =
      Map.of(
          "org.apache.hadoop.io.compress.ZStandardCodec", "io.airlift.compress.zstd.ZstdCodec",
          "com.hadoop.compression.lzo.LzoCodec", "io.airlift.compress.lzo.LzoCodec",
          "com.hadoop.compression.lzo.LzopCodec", "io.airlift.compress.lzo.LzopCodec");

  private Readers() {}

  /** The name tells the type: it has `seq.` or `avro.` in it, or else the file is text. */
  static void print(Configuration base, Path path, PrintStream out) throws IOException {
    Configuration conf =
        new Configuration(base) {
          @Override
          public Class<?> getClassByName(String name) throws ClassNotFoundException {
            return super.getClassByName(STAND_INS.getOrDefault(name, name));
          }
        };
    if (path.getName().contains("seq.")) {
      printSequence(conf, path, out);
      return;
    }
    conf.set("io.compression.codecs", String.join(",", STAND_INS.values()));
    CompressionCodec codec = new CompressionCodecFactory(conf).getCodec(path);
    try (InputStream raw = path.getFileSystem(conf).open(path);
        InputStream in = codec == null ? raw : codec.createInputStream(raw)) {
      if (path.getName().contains("avro.")) {
        printAvro(in, out);
      } else {
        in.transferTo(out);
      }
    }
  }

  /** A line is the value's class, the key and the value. It reads in two splits, as a job would. */
  private static void printSequence(Configuration conf, Path path, PrintStream out) throws IOException {
    long length = path.getFileSystem(conf).getFileStatus(path).getLen();
    for (long[] split : new long[][] {{0, length / 2}, {length / 2, length}}) {
      try (SequenceFile.Reader reader = new SequenceFile.Reader(conf, SequenceFile.Reader.file(path))) {
        LongWritable key = new LongWritable();
        Writable value = (Writable) ReflectionUtils.newInstance(reader.getValueClass(), conf);
        if (split[0] > reader.getPosition()) {
          reader.sync(split[0]);
        }
        boolean isEmpty = reader.getPosition() >= split[1];
        for (long at = reader.getPosition(); !isEmpty && reader.next(key, value); at = reader.getPosition()) {
          if (at >= split[1] && reader.syncSeen()) {
            break;
          }
          BinaryComparable bytes = (BinaryComparable) value;
          out.print(value.getClass().getSimpleName() + " " + key + " ");
          out.write(bytes.getBytes(), 0, bytes.getLength());
          out.println();
        }
      }
    }
  }

  /** A line is the field `body`. */
  private static void printAvro(InputStream in, PrintStream out) throws IOException {
    try (DataFileStream<GenericRecord> records = new DataFileStream<>(in, new GenericDatumReader<>())) {
      for (GenericRecord record : records) {
        ByteBuffer body = (ByteBuffer) record.get("body");
        out.write(body.array(), body.position(), body.remaining());
        out.println();
      }
    }
  }
}
