pub mod pki;
pub mod simulator;
