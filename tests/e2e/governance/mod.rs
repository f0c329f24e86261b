//! The registry and its governance, through admin's API.

mod applications;
