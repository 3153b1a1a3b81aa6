//! Java's clients, which see only committed records. The orders are in tests/interop/kafka.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::LazyLock;

use harness::{Faults, Feed, PATIENCE, Peer, Readback, Tally, event, wait_until};

static JAVA: LazyLock<&Peer> =
    LazyLock::new(|| Peer::up_for_good(&["kafka", "--quick", "--judge"]));

type Field = Option<Vec<u8>>;

/// Gives orders about one broker.
#[derive(Clone)]
pub struct Judge {
    pub broker: String,
}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub judge: Judge,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub partition: u64,
    pub time_ms: u64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// As `name=value;`. Of a record to be sent, the value of the header `tag`.
    pub headers: String,
}

impl Record {
    pub fn of(value: impl Into<Vec<u8>>) -> Record {
        Record {
            value: Some(value.into()),
            ..Record::default()
        }
    }

    pub fn keyed(self, key: impl Into<Vec<u8>>) -> Record {
        let key = Some(key.into());
        Record { key, ..self }
    }
}

impl Judge {
    pub fn of(broker: &str) -> Judge {
        let broker = broker.to_owned();
        Judge { broker }
    }

    /// Gives an order whose words have no blanks.
    #[track_caller]
    pub fn order(&self, words: &str) -> Vec<Field> {
        self.order_with(words, Vec::new())
    }

    #[track_caller]
    pub fn order_with(&self, words: &str, more: Vec<Field>) -> Vec<Field> {
        self.try_order(words, more)
            .unwrap_or_else(|error| panic!("{words}: {error}"))
    }

    pub fn try_order(&self, words: &str, more: Vec<Field>) -> io::Result<Vec<Field>> {
        let words = [self.broker.as_str()]
            .into_iter()
            .chain(words.split_whitespace());
        let fields = Vec::from_iter(words.map(|word| Some(word.into())).chain(more));
        let mut order = (fields.len() as i32).to_be_bytes().to_vec();
        for field in fields {
            order.extend(
                field
                    .as_ref()
                    .map_or(-1, |it| it.len() as i32)
                    .to_be_bytes(),
            );
            order.extend(field.unwrap_or_default());
        }
        let mut socket = TcpStream::connect(&JAVA.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(&order)?;
        let mut socket = BufReader::new(socket);
        let mut answer = Vec::new();
        for _ in 0..read_number(&mut socket)? {
            let mut field = usize::try_from(read_number(&mut socket)?)
                .ok()
                .map(|len| vec![0; len]);
            socket.read_exact(field.as_deref_mut().unwrap_or_default())?;
            answer.push(field);
        }
        match answer.remove(0) {
            None => Ok(answer),
            error => Err(io::Error::other(text(&error))),
        }
    }

    /// Creates a topic. `shape` is its number of partitions, and any names and values of settings.
    pub fn create(&self, name: &str, shape: &str) -> Topic {
        self.order(&format!("create {name} {shape}"));
        self.topic(name)
    }

    pub fn topic(&self, name: &str) -> Topic {
        Topic {
            name: name.to_owned(),
            judge: self.clone(),
        }
    }

    /// How many partitions each member of `group` has.
    pub fn members(&self, group: &str) -> Vec<u64> {
        self.order(&format!("members {group}"))
            .iter()
            .map(number)
            .collect()
    }
}

impl Topic {
    /// Gives the partitions that Java chose. `fate` is `plain`, `commit` or `abort`.
    pub fn produce(&self, fate: &str, records: impl IntoIterator<Item = Record>) -> Vec<u64> {
        let fields = records.into_iter().flat_map(|record| {
            let tag = Some(record.headers.into_bytes()).filter(|tag| !tag.is_empty());
            [record.key, record.value, tag]
        });
        let order = format!("produce {} {fate}", self.name);
        self.judge
            .order_with(&order, fields.collect())
            .iter()
            .map(number)
            .collect()
    }

    /// Adds the events `numbers`, spread over the partitions.
    pub fn append(&self, numbers: Range<u64>) {
        self.produce(
            "plain",
            numbers.map(|it| Record::of(event::body(it)).keyed(it.to_string())),
        );
    }

    /// All records, once every transaction has ended.
    pub fn records(&self) -> Vec<Record> {
        let fields = self.judge.order(&format!("read {}", self.name));
        let record = |fields: &[Field]| Record {
            partition: number(&fields[0]),
            time_ms: number(&fields[1]),
            key: fields[2].clone(),
            value: fields[3].clone(),
            headers: text(&fields[4]),
        };
        fields.chunks(5).map(record).collect()
    }

    pub fn values(&self) -> Vec<String> {
        self.records()
            .iter()
            .map(|record| text(&record.value))
            .collect()
    }

    pub fn lag(&self, group: &str) -> u64 {
        number(&self.judge.order(&format!("lag {group} {}", self.name))[0])
    }

    pub fn wait_for(&self, records: u64) {
        wait_until(&format!("{} has {records} records", self.name), || {
            self.count() >= records
        });
    }
}

impl Readback for Topic {
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let values = self.records().into_iter().map(|record| record.value);
        values.for_each(|value| each(&value.unwrap_or_default()));
        Ok(())
    }

    fn count(&self) -> u64 {
        number(&self.judge.order(&format!("count {}", self.name))[0])
    }
}

impl Feed for Topic {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        self.append(numbers);
        Ok(())
    }
}

/// For events that have been through several partitions, which have no order among them.
#[track_caller]
pub fn assert_each_once(tally: &Tally) {
    let faults = Faults {
        out_of_order: 0,
        ..tally.faults()
    };
    assert_eq!(faults, Faults::default(), "{tally}");
}

fn read_number(from: &mut impl Read) -> io::Result<i32> {
    let mut bytes = [0; 4];
    from.read_exact(&mut bytes)?;
    Ok(i32::from_be_bytes(bytes))
}

fn text(field: &Field) -> String {
    String::from_utf8_lossy(field.as_deref().unwrap_or_default()).into_owned()
}

fn number(field: &Field) -> u64 {
    text(field).parse().expect("a number")
}
