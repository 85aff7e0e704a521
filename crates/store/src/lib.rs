//! Files on this machine or in an object store, behind one blocking interface.

mod bucket;
mod cloud;
mod concurrently;
mod folder;
mod object;
mod pending;
mod text;

pub use bucket::{Bucket, block_on, is_url};
pub use cloud::{cloud_name, is_in_local_cloud, local_cloud, resolve, set_local_cloud};
pub use concurrently::concurrently;
pub use folder::{Folder, unless_absent};
pub use object::{Download, Fetch, Object};
pub use object_store::path::Path as Key;
pub use pending::PendingObject;
pub use text::{MAX_TEXT_BYTES, decode_text, open_file, read_text, read_text_if_present, where_to_look};
