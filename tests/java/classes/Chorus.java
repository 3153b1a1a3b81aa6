package demo;

import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.stream.IntStream;
import org.apache.flume.EventDrivenSource;
import org.apache.flume.event.EventBuilder;
import org.apache.flume.source.AbstractSource;

/** Sends the numbers below 400 from four threads, one at a time. */
public class Chorus extends AbstractSource implements EventDrivenSource {
    @Override
    public synchronized void start() {
        IntStream.range(0, 4).forEach(voice -> new Thread(() -> sing(voice)).start());
        super.start();
    }

    private void sing(int voice) {
        for (int number = voice; number < 400; number += 4) {
            byte[] body = Integer.toString(number).getBytes(StandardCharsets.UTF_8);
            getChannelProcessor().processEvent(EventBuilder.withBody(body, Collections.singletonMap("by", getName())));
        }
    }
}
