//! What a source or a sink learns as a run starts.

use crate::Host;

/// One run of a job, as one of its sources or sinks sees it.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// Letters and digits that name the job: the same on every host, and in every run that resumes it.
    pub job: String,
    /// The step's own name. With the job's, it may name what the step keeps on a server.
    pub step: String,
    /// Greater in each run than in the one before.
    pub epoch: u64,
    /// Which process this is.
    pub host: Host,
    /// The path or URL of the job's checkpoints, if it keeps any. Output that is too large for
    /// [`Staged`](crate::Staged) may wait there, under names of the sink's own.
    pub checkpoints: Option<String>,
    /// It goes on from a checkpoint. A run that starts afresh may still have the name of an earlier job.
    pub is_resumed: bool,
    /// It only looks at the first rows, and must leave alone what the job keeps on a server.
    pub is_sample: bool,
}

impl Attempt {
    /// Whether a later run may commit what this one stages, so that it must outlive the sink.
    pub fn is_checkpointed(&self) -> bool {
        self.checkpoints.is_some()
    }
}
