//! Finding where a tool call's arguments end, without keeping them.

#[derive(Clone, Copy, Default)]
pub struct Nesting {
    depth: u32,
    is_in_string: bool,
    is_escaped: bool,
    /// The outermost object has been closed.
    pub is_closed: bool,
}

impl Nesting {
    pub fn read(&mut self, json: &[u8]) {
        for byte in json {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.is_in_string,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => self.depth = self.depth.saturating_add(1),
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.is_closed |= self.depth == 0;
                }
                _ => {}
            }
        }
    }
}
