//! Stands before a worker, and records what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
pub struct Traffic {
    /// For each connection, what the caller sent and what the worker did.
    pub calls: Vec<[Vec<u8>; 2]>,
    /// The connections that pass nothing any more, and stay open.
    pub muted: std::ops::Range<usize>,
}

pub struct Proxy {
    pub address: String,
    pub traffic: Arc<Mutex<Traffic>>,
}

impl Proxy {
    pub fn before(worker: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), traffic: Arc::default() };
        let (worker, traffic) = (worker.to_owned(), proxy.traffic.clone());
        thread::spawn(move || {
            for (call, near) in listener.incoming().flatten().enumerate() {
                let Ok(far) = TcpStream::connect(&worker) else { return };
                traffic.lock().unwrap().calls.push(Default::default());
                for (way, (from, to)) in [(&near, &far), (&far, &near)].into_iter().enumerate() {
                    let (from, to, traffic) = (from.try_clone().unwrap(), to.try_clone().unwrap(), traffic.clone());
                    thread::spawn(move || pass(from, to, &traffic, call, way));
                }
            }
        });
        proxy
    }
}

fn pass(mut from: TcpStream, mut to: TcpStream, traffic: &Mutex<Traffic>, call: usize, way: usize) {
    to.set_nodelay(true).unwrap();
    let mut bytes = [0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut bytes) {
        traffic.lock().unwrap().calls[call][way].extend(&bytes[..length]);
        let is_muted = traffic.lock().unwrap().muted.contains(&call);
        if !is_muted && to.write_all(&bytes[..length]).is_err() {
            break;
        }
    }
    if !traffic.lock().unwrap().muted.contains(&call) {
        let _ = to.shutdown(Shutdown::Write);
    }
}
