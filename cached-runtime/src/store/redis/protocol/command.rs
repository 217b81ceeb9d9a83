//! One command, as a server takes it.

#[derive(Clone, Default)]
pub(crate) struct Command {
    arguments: Vec<u8>,
    count: usize,
}

impl Command {
    pub fn from_words(words: &[&str]) -> Self {
        let mut command = Self::default();
        command.args(words);
        command
    }

    pub fn arg(&mut self, argument: impl AsRef<[u8]>) -> &mut Self {
        let argument = argument.as_ref();
        write_header(&mut self.arguments, b'$', argument.len());
        self.arguments.extend_from_slice(argument);
        self.arguments.extend_from_slice(b"\r\n");
        self.count += 1;
        self
    }

    pub fn args(&mut self, arguments: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.arg(itoa::Buffer::new().format(number))
    }

    /// Leaves it empty, with a buffer of at most `keeps` bytes.
    pub fn move_to(&mut self, out: &mut Vec<u8>, keeps: usize) {
        write_header(out, b'*', std::mem::take(&mut self.count));
        out.append(&mut self.arguments);
        self.arguments.shrink_to(keeps);
    }
}

fn write_header(out: &mut Vec<u8>, mark: u8, len: usize) {
    out.push(mark);
    out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
    out.extend_from_slice(b"\r\n");
}
