import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;

/**
 * Lets tests use Java's clients without starting a JVM for each step.
 *
 * <p>A connection carries one order and its answer. Each is a count and that many fields; a field
 * is a length, -1 for null, and its bytes. An order is a broker's address, a verb of {@link Orders}
 * and its arguments. An answer starts with an error, or null.
 */
public final class Judge {
  private final Deque<byte[]> arguments = new ArrayDeque<>();
  private final List<byte[]> answer = new ArrayList<>();

  /** Stands for null among the arguments. */
  private static final byte[] NULL = new byte[0];

  private Judge() {}

  public static void main(String[] args) throws IOException {
    try (ServerSocket server = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"))) {
      System.out.println("127.0.0.1:" + server.getLocalPort());
      while (true) {
        Socket socket = server.accept();
        new Thread(() -> new Judge().serve(socket)).start();
      }
    }
  }

  boolean hasMore() {
    return !arguments.isEmpty();
  }

  byte[] bytes() {
    byte[] field = arguments.remove();
    return field == NULL ? null : field;
  }

  String text() {
    return new String(bytes(), UTF_8);
  }

  int number() {
    return Integer.parseInt(text());
  }

  void say(Object field) {
    answer.add(field == null || field instanceof byte[] ? (byte[]) field : ("" + field).getBytes(UTF_8));
  }

  private void serve(Socket socket) {
    try (socket) {
      var in = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
      for (int count = in.readInt(); count > 0; count--) {
        int length = in.readInt();
        arguments.add(length < 0 ? NULL : in.readNBytes(length));
      }
      try {
        say(null);
        new Orders(text(), this).obey(text());
      } catch (Exception error) {
        answer.set(0, error.toString().getBytes(UTF_8));
      }
      var out = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
      out.writeInt(answer.size());
      for (byte[] field : answer) {
        out.writeInt(field == null ? -1 : field.length);
        out.write(field == null ? NULL : field);
      }
      out.flush();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
