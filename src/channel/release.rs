//! Has running sinks give up their claims in doubt. Each does it itself, between two of its steps:
//! so no other sink need stop, and the one that fails stays known as failing.

use tokio::sync::oneshot;

use super::{Channel, Failure, status};

/// Where a sink says how many events it has given up. It gives up none if nobody waits any more.
pub(super) type Wish = oneshot::Sender<u64>;

impl Channel {
    /// Asks `sink`, or all, at once. The future tells how many events that was, once it is durable.
    /// There is none if the channel has no sink to ask.
    pub fn release(
        &self,
        sink: Option<&str>,
    ) -> Option<impl Future<Output = Result<u64, Failure>> + use<>> {
        let sinks = status::run(&self.view().state()).sinks;
        let mut answers = Vec::new();
        self.queue.announce(|inner| {
            for own in sinks
                .iter()
                .filter(|own| sink.is_none_or(|only| only == own.name))
            {
                let (wish, answer) = oneshot::channel();
                inner.wishes.insert(own.name.clone(), wish);
                answers.push(answer);
            }
        });
        let (channel, is_asked) = (self.clone(), !answers.is_empty());
        is_asked.then_some(async move {
            let mut events = 0;
            for answer in answers {
                events += answer
                    .await
                    .map_err(|_| "a sink has stopped meanwhile; run this again")?;
            }
            channel.commit(Vec::new()).await?;
            Ok(events)
        })
    }
}
