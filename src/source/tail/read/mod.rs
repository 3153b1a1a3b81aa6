//! Takes lines from the files, one block in each [`turn`].

mod block;
mod end;
mod open;
mod order;
mod turn;
mod zeros;

pub use end::LINGER;
pub use order::age;
