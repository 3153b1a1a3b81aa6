import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.BrokerService;

/** `Broker URL COUNT` serves the queue `logs`, with that many numbers in it. */
public final class Broker {
    private Broker() {}

    public static void main(String[] args) throws Exception {
        BrokerService broker = new BrokerService();
        broker.setPersistent(false);
        broker.setUseJmx(false);
        broker.addConnector(args[0]);
        broker.start();
        Session session = new ActiveMQConnectionFactory(args[0]).createConnection().createSession(false, Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(session.createQueue("logs"));
        for (int number = 0; number < Integer.parseInt(args[1]); number++) {
            producer.send(session.createTextMessage(Integer.toString(number)));
        }
        broker.waitUntilStopped();
    }
}
