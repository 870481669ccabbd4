//! How far the input has been read, shared between the parser's source and its visitor.

use std::cell::Cell;

/// The position of the last byte that was read. A newline belongs to the line that it ends.
#[derive(Default)]
pub struct Cursor {
    lines_before: Cell<u64>,
    column: Cell<u64>,
    on_newline: Cell<bool>,
    halted: Cell<bool>,
}

impl Cursor {
    pub fn advance(&self, byte: u8) {
        if self.on_newline.replace(byte == b'\n') {
            self.lines_before.update(|lines| lines + 1);
            self.column.set(0);
        }
        let starts_character = byte & 0xc0 != 0x80;
        self.column.update(|column| column + u64::from(starts_character));
    }

    pub fn line(&self) -> u64 {
        self.lines_before.get() + 1
    }

    /// Returns the column, counted in characters.
    pub fn column(&self) -> u64 {
        self.column.get()
    }

    /// Returns the line of the next byte.
    pub fn next_line(&self) -> u64 {
        self.line() + u64::from(self.on_newline.get())
    }

    /// Ends the input here. After an error serde_json still looks for each closing bracket, which
    /// would move the cursor past the fault and, on a live pipe, wait for more.
    pub fn halt(&self) {
        self.halted.set(true);
    }

    pub fn is_halted(&self) -> bool {
        self.halted.get()
    }
}
