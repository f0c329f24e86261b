//! Who may change what, and on which evidence.
