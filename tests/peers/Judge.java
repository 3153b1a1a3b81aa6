import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.text.ParseException;
import java.text.SimpleDateFormat;
import java.util.Date;
import java.util.Map;
import java.util.TreeMap;
import org.apache.avro.file.DataFileReader;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.joda.time.format.DateTimeFormat;

/** Answers the questions in a file with Java's own libraries. java.rs describes the format. */
public final class Judge {
  private Judge() {}

  public static void main(String[] arguments) throws IOException {
    StringBuilder answers = new StringBuilder();
    for (String question : Files.readString(Path.of(arguments[0])).split("\036")) {
      try {
        answers.append(answer(question.split("\037", -1)));
      } catch (IllegalArgumentException | ParseException refused) {
        answers.append("refused");
      }
      answers.append('\036');
    }
    Files.writeString(Path.of(arguments[0]), answers);
  }

  private static Object answer(String[] words) throws IOException, ParseException {
    switch (words[0]) {
      case "replace":
        return words[3].replaceAll(words[1], words[2]);
      case "joda":
        return DateTimeFormat.forPattern(words[1]).parseDateTime(words[2]).getMillis();
      case "simple":
        return new SimpleDateFormat(words[1]).parse(words[2]).getTime();
      case "format":
        return new SimpleDateFormat(words[1]).format(new Date(Long.parseLong(words[2])));
      default:
        return events(new File(words[1]));
    }
  }

  /** The codec and the schema on one line, and then a line for each event. */
  private static StringBuilder events(File file) throws IOException {
    try (DataFileReader<GenericRecord> reader =
        new DataFileReader<>(file, new GenericDatumReader<GenericRecord>())) {
      StringBuilder lines = new StringBuilder(reader.getMetaString("avro.codec"));
      lines.append(' ').append(reader.getSchema()).append('\n');
      for (GenericRecord event : reader) {
        lines.append(new TreeMap<>((Map<?, ?>) event.get("headers"))).append(' ');
        lines.append(StandardCharsets.UTF_8.decode((ByteBuffer) event.get("body"))).append('\n');
      }
      return lines;
    }
  }
}
