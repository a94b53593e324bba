//! Decodes a file as editors and spreadsheets save it.

use std::borrow::Cow;

/// UTF-8 or UTF-16 by its byte-order mark. Without one it is UTF-8, or failing that Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let unmarked = match bytes {
        [1..=127, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=127, ..] => encoding_rs::UTF_16BE,
        _ if std::str::from_utf8(bytes).is_ok() => encoding_rs::UTF_8,
        _ => encoding_rs::WINDOWS_1252,
    };
    unmarked.decode(bytes).0
}
