import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/**
 * Takes a test's orders on loopback: one line of words for each connection. The answer is `ok` and
 * a line break before the result, or else a stack trace.
 */
final class Control {
  private final MiniDFSCluster cluster;
  private final FileSystem fs;
  private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());

  Control(MiniDFSCluster cluster, FileSystem fs) throws IOException {
    this.cluster = cluster;
    this.fs = fs;
    Files.writeString(java.nio.file.Path.of("control"), Integer.toString(listener.getLocalPort()));
  }

  void serve() throws IOException {
    while (true) {
      Socket socket = listener.accept();
      new Thread(() -> answer(socket)).start();
    }
  }

  private void answer(Socket socket) {
    try (socket) {
      String line = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8)).readLine();
      ByteArrayOutputStream result = new ByteArrayOutputStream();
      PrintStream out = new PrintStream(result, false, UTF_8);
      try {
        out.println("ok");
        obey(line.split(" "), out);
      } catch (Exception | LinkageError failure) {
        result.reset();
        failure.printStackTrace(out);
      }
      result.writeTo(socket.getOutputStream());
    } catch (IOException hungUp) {
      hungUp.printStackTrace();
    }
  }

  private void obey(String[] words, PrintStream out) throws Exception {
    switch (words[0]) {
      case "list" -> {
        for (FileStatus file : filesUnder(new Path(words[1]))) {
          out.println(file.getOwner() + " " + file.getPath().toUri().getPath());
        }
      }
      case "read" -> {
        for (int at = 1; at < words.length; at++) {
          Readers.print(fs.getConf(), new Path(words[at]), out);
        }
      }
      case "shell" -> {
        if (new FsShell(fs.getConf()).run(Arrays.copyOfRange(words, 1, words.length)) != 0) {
          throw new IOException("the command failed; the cluster's log says why");
        }
      }
      case "erasure-code" -> {
        // Hadoop 2 has no such methods.
        fs.getClass().getMethod("enableErasureCodingPolicy", String.class).invoke(fs, words[2]);
        fs.getClass().getMethod("setErasureCodingPolicy", Path.class, String.class).invoke(fs, new Path(words[1]), words[2]);
      }
      case "quota" ->
          ((DistributedFileSystem) fs).setQuota(new Path(words[1]), Long.MAX_VALUE, Long.parseLong(words[2]));
      case "restart-datanodes" -> restartDataNodes(Integer.parseInt(words[1]));
      case "failover" -> {
        int active = cluster.getNameNode(0).isStandbyState() ? 1 : 0;
        cluster.shutdownNameNode(active);
        cluster.transitionToActive(1 - active);
        cluster.restartNameNode(active);
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
  }

  private void restartDataNodes(int count) throws IOException {
    List<MiniDFSCluster.DataNodeProperties> stopped = new ArrayList<>();
    while (stopped.size() < count) {
      stopped.add(cluster.stopDataNode(0));
    }
    for (MiniDFSCluster.DataNodeProperties node : stopped) {
      cluster.restartDataNode(node, true);
    }
    cluster.waitActive();
  }

  private List<FileStatus> filesUnder(Path directory) throws IOException {
    List<FileStatus> files = new ArrayList<>();
    for (FileStatus entry : fs.exists(directory) ? fs.listStatus(directory) : new FileStatus[0]) {
      files.addAll(entry.isDirectory() ? filesUnder(entry.getPath()) : List.of(entry));
    }
    return files;
  }
}
