package flumewal;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;

/** What crosses the socket. message.rs says what each kind and field means. */
final class Message {
    static final int OPEN = 0;
    static final int WORK = 1;
    static final int CLOSE = 2;
    static final int BEAT = 3;
    static final int DONE = 4;
    static final int MISHAP = 5;
    static final int FAILED = 6;
    static final int FATAL = 7;

    final int id;
    final int kind;
    int number;
    int rest;
    String text = "";
    Events events = new Events(new byte[0]);

    Message(int id, int kind) {
        this.id = id;
        this.kind = kind;
    }

    static Message read(DataInputStream in) throws IOException {
        Message message = new Message(in.readInt(), in.readInt());
        message.number = in.readInt();
        message.rest = in.readInt();
        byte[] text = new byte[in.readInt()];
        byte[] events = new byte[in.readInt()];
        in.readFully(text);
        in.readFully(events);
        message.text = new String(text, UTF_8);
        message.events = new Events(events);
        return message;
    }

    void write(OutputStream out) throws IOException {
        byte[] words = text.getBytes(UTF_8);
        ByteBuffer head = ByteBuffer.allocate(24 + words.length);
        head.putInt(id).putInt(kind).putInt(number).putInt(rest).putInt(words.length).putInt(events.size);
        out.write(head.put(words).array());
        out.write(events.bytes, 0, events.size);
    }
}
