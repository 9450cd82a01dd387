//! The watch-fed index and the claim protocol.
