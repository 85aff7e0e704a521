//! `WindowInto`, which only changes what the plan knows: rows get their windows when a later step needs them.

use penstock_model::{Trigger, WindowFn, Windowing};
use penstock_plan::{Demand, Error, Operator, Port, Result, Shape, Transform, Worker};

use crate::SendTo;

/// Sets the windowing of later groupings.
pub struct WindowInto {
    output: Shape,
}

impl WindowInto {
    /// Checks that the windowing can work.
    pub fn new(input: &Shape, windowing: Windowing) -> Result<Self> {
        if matches!(windowing.windows, WindowFn::Count { .. }) {
            let error = |key: &str| {
                Error::pipeline(format!("count windows take no `{key}`: each comes out once, when it is full"))
                    .about(key)
            };
            if windowing.trigger != Trigger::default() {
                return Err(
                    error("trigger").with_help("remove it, or use global windows with `trigger: {repeat: {count: N}}`")
                );
            }
            if windowing.allowed_lateness > 0 {
                return Err(error("allowed_lateness")
                    .with_help("remove it, and raise the source's `max_delay` to wait for rows"));
            }
        }
        if windowing.can_fire_twice() && windowing.accumulation.is_none() {
            let error =
                Error::pipeline("this windowing can fire more than once, and does not say how its panes relate");
            return Err(error
                .with_help("add `accumulation: retracting`, `accumulating` or `discarding`")
                .about("windowing"));
        }
        Ok(Self {
            output: Shape { windowing, in_windows: false, in_panes: false, mixed_windowing: false, ..input.clone() },
        })
    }
}

impl Transform for WindowInto {
    fn describe(&self) -> String {
        self.output.windowing.to_string()
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.output.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        Ok(outputs.to_vec())
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SendTo::first()))
    }
}
