import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.security.UserGroupInformation;

/** Starts HDFS in the working directory. peers/hdfs describes the options. */
public final class Cluster {
  private Cluster() {}

  public static void main(String[] arguments) throws Exception {
    PrintStream out = System.out;
    System.setOut(System.err);
    List<String> options = List.of(arguments);
    int at = options.indexOf("--datanodes");
    int dataNodes = at < 0 ? 3 : Integer.parseInt(options.get(at + 1));
    boolean ha = options.contains("--ha");

    Configuration client = new Configuration(false);
    client.setInt("dfs.replication", Math.min(3, dataNodes));
    Configuration server = serverConfiguration();
    if (options.contains("--kerberos")) {
      secure(client, server);
    }
    copy(client, server);
    UserGroupInformation.setConfiguration(server);

    MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(server).numDataNodes(dataNodes);
    MiniDFSCluster cluster = (ha ? builder.nnTopology(MiniDFSNNTopology.simpleHATopology()) : builder).build();
    cluster.waitActive();
    // Waits for the first reports, so that none can cross with the first block that is written.
    cluster.triggerBlockReports();
    client.set("fs.defaultFS", "hdfs://" + address(cluster, 0));
    if (ha) {
      cluster.transitionToActive(0);
      nameService(client, cluster);
    }
    save(client);

    Configuration own = new HdfsConfiguration();
    copy(client, own);
    FileSystem fs = FileSystem.newInstance(own);
    fs.setPermission(new Path("/"), new FsPermission((short) 0777));
    Control control = new Control(cluster, fs);
    int web = cluster.getNameNode(0).getHttpAddress().getPort();
    out.println("hdfs://" + address(cluster, 0) + " http://127.0.0.1:" + web);
    control.serve();
  }

  private static Configuration serverConfiguration() {
    Configuration server = new HdfsConfiguration();
    server.set(MiniDFSCluster.HDFS_MINIDFS_BASEDIR, new File("dfs").getAbsolutePath());
    server.set("hadoop.tmp.dir", new File("tmp").getAbsolutePath());
    server.set("dfs.heartbeat.interval", "1");
    server.set("dfs.ha.tail-edits.period", "1");
    server.set("dfs.namenode.fs-limits.min-block-size", "0");
    server.set("hadoop.proxyuser.flume.hosts", "*");
    server.set("hadoop.proxyuser.flume.users", "alice");
    return server;
  }

  private static void secure(Configuration client, Configuration server) {
    client.set("hadoop.security.authentication", "kerberos");
    client.set("hadoop.rpc.protection", "privacy");
    client.set("dfs.data.transfer.protection", "privacy");
    for (String node : List.of("namenode", "datanode")) {
      client.set("dfs." + node + ".kerberos.principal", "hdfs/localhost@TEST");
      server.set("dfs." + node + ".keytab.file", new File("hdfs.keytab").getAbsolutePath());
    }
        server.set("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding");
    server.set("dfs.block.access.token.enable", "true");
    server.set("ignore.secure.ports.for.testing", "true");
  }

  private static void nameService(Configuration client, MiniDFSCluster cluster) {
    client.set("fs.defaultFS", "hdfs://cluster");
    client.set("dfs.nameservices", "cluster");
    client.set("dfs.ha.namenodes.cluster", "nn0,nn1");
    client.set("dfs.namenode.rpc-address.cluster.nn0", address(cluster, 0));
    client.set("dfs.namenode.rpc-address.cluster.nn1", address(cluster, 1));
    client.set(
        "dfs.client.failover.proxy.provider.cluster",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
  }

  private static String address(MiniDFSCluster cluster, int nameNode) {
    return "127.0.0.1:" + cluster.getNameNodePort(nameNode);
  }

  private static void copy(Configuration from, Configuration to) {
    for (Map.Entry<String, String> entry : from) {
      to.set(entry.getKey(), entry.getValue());
    }
  }

  private static void save(Configuration client) throws IOException {
    new File("conf").mkdir();
    try (OutputStream file = new FileOutputStream("conf/core-site.xml")) {
      client.writeXml(file);
    }
  }
}
