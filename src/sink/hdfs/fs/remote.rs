//! Runs an asynchronous client's calls to their end, or to a time limit.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

/// It has a runtime of its own, because only ending that ends all of a client's tasks:
/// hdfs-native would keep the connections and the lease of a dropped file for ever.
pub struct Remote {
    runtime: Option<Runtime>,
    pub handle: Handle,
    timeout: Duration,
}

impl Remote {
    pub fn new(timeout: Duration) -> io::Result<Remote> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(2)
            .thread_name("hdfs client")
            .enable_all()
            .build()?;
        Ok(Remote {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            timeout,
        })
    }

    /// A call that runs out of time may still take effect.
    pub fn call<T>(&self, call: impl Future<Output = T>) -> io::Result<T> {
        let limited = async { tokio::time::timeout(self.timeout, call).await };
        // A client may panic at a reply that it does not expect.
        match catch_unwind(AssertUnwindSafe(|| self.handle.block_on(limited))) {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => {
                let ms = self.timeout.as_millis();
                let message =
                    format!("there is no answer within the `hdfs.callTimeout` of {ms} ms");
                Err(io::Error::new(ErrorKind::TimedOut, message))
            }
            Err(_) => Err(io::Error::other("the client library has failed")),
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        // Waiting could hang on the look-up of a name.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
