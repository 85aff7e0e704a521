//! Files on this machine or in an object store, behind one blocking interface.

mod bucket;
mod folder;

pub use bucket::{Bucket, block_on, is_url};
pub use folder::{Folder, unless_absent};
