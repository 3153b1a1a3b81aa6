package demo;

import org.apache.flume.EventDrivenSource;
import org.apache.flume.event.EventBuilder;
import org.apache.flume.source.AbstractSource;

/** Never returns from `start`, whatever is thrown at it. */
public class Stubborn extends AbstractSource implements EventDrivenSource {
    @Override
    public void start() {
        while (true) {
            try {
                getChannelProcessor().processEvent(EventBuilder.withBody(new byte[] {'0'}));
                Thread.sleep(10);
            } catch (InterruptedException | RuntimeException failure) {
                System.out.println("Stubborn goes on");
            }
        }
    }
}
