//! The order in which batches and files are listed. Their ids sort by time.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
}

impl Order {
    /// The SQL that takes the rows after the id in `parameter`, in this order.
    pub(super) fn after(self, parameter: &str) -> String {
        match self {
            Self::NewestFirst => format!("id < {parameter} ORDER BY id DESC"),
            Self::OldestFirst => format!("id > {parameter} ORDER BY id"),
        }
    }

    /// That parameter's value. For a first page it is one that comes before every id.
    pub(super) fn start(self, after: Option<&str>) -> &str {
        after.unwrap_or(if self == Self::NewestFirst { "g" } else { "" })
    }
}
