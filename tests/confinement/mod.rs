//! The sandbox holds, says what it does not enforce, and lets ordinary work through.

mod advice;
mod broker;
mod cases;
mod forward;
mod limits;
mod matrix;
mod phases;
mod policy;
