//! Jobs on clusters of real workers.

mod door;
pub mod fleet;
mod losses;
mod namespaces;
mod proxy;
mod results;

use libtest_mimic::Trial;

pub fn trials() -> Vec<Trial> {
    [door::trials(), losses::trials(), namespaces::trials(), results::trials()]
        .into_iter()
        .flatten()
        .map(|trial| trial.with_kind("cluster"))
        .collect()
}
