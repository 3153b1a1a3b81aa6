package flumewal;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import org.apache.flume.Event;
import org.apache.flume.event.SimpleEvent;

/** Events as Avro records, one after the other. It needs no Avro library, whose versions differ. */
final class Events {
    /** The agent's limits for a body, for the headers of an event, and for a message. */
    private static final int MAX_EVENT_BYTES = 16 << 20;
    private static final int MAX_HEADERS = 1 << 16;
    private static final int MAX_BYTES = 256 << 20;

    /** A class has given what cannot be stored. The text says nothing of the one event. */
    static final class Unfit extends IllegalArgumentException {
        private static final long serialVersionUID = 1;

        Unfit(String text) {
            super(text);
        }
    }

    byte[] bytes;
    int size;
    private int read;

    Events(byte[] bytes) {
        this.bytes = bytes;
        size = bytes.length;
    }

    /** No events, and room for this many bytes of them. */
    Events(int room) {
        bytes = new byte[room];
    }

    boolean hasNext() {
        return read < size;
    }

    Event next() {
        Event event = new SimpleEvent();
        for (int left = length(); left > 0; left = left > 1 ? left - 1 : length()) {
            event.getHeaders().put(new String(take(), UTF_8), new String(take(), UTF_8));
        }
        event.setBody(take());
        return event;
    }

    private byte[] take() {
        int length = length();
        read += length;
        return Arrays.copyOfRange(bytes, read - length, read);
    }

    private int length() {
        int doubled = 0;
        for (int shift = 0; ; shift += 7) {
            byte next = bytes[read++];
            doubled |= (next & 0x7f) << shift;
            if (next >= 0) {
                return doubled >>> 1;
            }
        }
    }

    /** A header whose name or value is null is left out. After a failure, set `size` back. */
    void add(Event event) {
        Map<String, String> headers = event.getHeaders() == null ? Collections.emptyMap() : event.getHeaders();
        byte[] body = event.getBody() == null ? new byte[0] : event.getBody();
        int start = size;
        for (Map.Entry<String, String> header : headers.entrySet()) {
            if (header.getKey() != null && header.getValue() != null) {
                putLength(1);
                put(header.getKey().getBytes(UTF_8));
                put(header.getValue().getBytes(UTF_8));
            }
        }
        if (Math.max(size - start, body.length) > MAX_EVENT_BYTES || headers.size() > MAX_HEADERS) {
            throw new Unfit("an event is over 16 MiB, or has over 65,536 headers");
        }
        putLength(0);
        put(body);
    }

    private void put(byte[] more) {
        putLength(more.length);
        reserve(more.length);
        System.arraycopy(more, 0, bytes, size, more.length);
        size += more.length;
    }

    private void putLength(int length) {
        reserve(5);
        int rest = length << 1;
        for (; (rest & ~0x7f) != 0; rest >>>= 7) {
            bytes[size++] = (byte) (rest | 0x80);
        }
        bytes[size++] = (byte) rest;
    }

    private void reserve(int more) {
        if (more > MAX_BYTES - size) {
            throw new Unfit("a batch is over 256 MiB");
        }
        if (more > bytes.length - size) {
            bytes = Arrays.copyOf(bytes, Math.max(size + more, size + size / 2));
        }
    }
}
