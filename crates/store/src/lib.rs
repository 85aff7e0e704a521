//! Files on this machine or in an object store, behind one blocking interface.

mod bucket;
mod folder;
mod object;
mod pending;

pub use bucket::{Bucket, block_on, is_url};
pub use folder::{Folder, unless_absent};
pub use object::{Download, Fetch, Object};
pub use object_store::path::Path as Key;
pub use pending::PendingObject;
