//! Spells out the windows that a `WINDOW` clause names. DataFusion would drop the `w` of `OVER (w ROWS 1 PRECEDING)`.

use datafusion_sql::sqlparser::ast::{Ident, NamedWindowDefinition, NamedWindowExpr, WindowSpec, WindowType};
use penstock_plan::{Error, Result, suggest};

/// The windows of one `SELECT`, each in full.
#[derive(Default)]
pub struct NamedWindows(Vec<(String, WindowSpec)>);

impl NamedWindows {
    /// Each definition may build on those before it.
    pub fn new(definitions: Vec<NamedWindowDefinition>) -> Result<Self> {
        let mut windows = Self::default();
        for NamedWindowDefinition(Ident { value: name, .. }, definition) in definitions {
            if windows.0.iter().any(|(known, _)| *known == name) {
                return Err(Error::pipeline(format!("two windows are named `{name}`")).about(name));
            }
            let window = match definition {
                NamedWindowExpr::NamedWindow(other) => WindowType::NamedWindow(other),
                NamedWindowExpr::WindowSpec(spec) => WindowType::WindowSpec(spec),
            };
            windows.0.push((name, windows.spell_out(window)?));
        }
        Ok(windows)
    }

    /// `window`, with all that it takes from a named one.
    pub fn spell_out(&self, window: WindowType) -> Result<WindowSpec> {
        let own = match window {
            WindowType::NamedWindow(name) => return self.find(&name.value),
            WindowType::WindowSpec(own) => own,
        };
        let Some(Ident { value: name, .. }) = own.window_name else { return Ok(own) };
        let mut whole = self.find(&name)?;
        let is_ordered_twice = !own.order_by.is_empty() && !whole.order_by.is_empty();
        let is_framed_twice = own.window_frame.is_some() && whole.window_frame.is_some();
        if !own.partition_by.is_empty() || is_ordered_twice || is_framed_twice {
            let error = Error::pipeline(format!("only an order or a frame that `{name}` lacks can be added to it"));
            return Err(error.with_help("write this window out in full").about(name));
        }
        whole.order_by.extend(own.order_by);
        whole.window_frame = whole.window_frame.or(own.window_frame);
        Ok(whole)
    }

    fn find(&self, name: &str) -> Result<WindowSpec> {
        let exact = self.0.iter().find(|(known, _)| known == name);
        let found = exact.or_else(|| self.0.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase()));
        found.map(|(_, spec)| spec.clone()).ok_or_else(|| {
            let hint = suggest(name, self.0.iter().map(|(known, _)| known.as_str()));
            Error::pipeline(format!("no window `{name}`")).with_help(hint).about(name)
        })
    }
}
