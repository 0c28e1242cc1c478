//! Looks host names up in a thread of its own, since a name server may take many seconds.

use super::log::log;
use super::poller::{Owner, Poller};
use crate::contact::{Contact, is_one_host};
use crate::options::Options;
use mcastrelay::{Peer, Time};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, mpsc};

const LOOKUP_GAP: Time = Time::from_secs(1);
const ADDRESSES_PER_NAME: usize = 8;

/// A contact, with the outcome of its last lookup.
struct Entry {
    contact: Contact,
    addresses: Vec<SocketAddr>,
    last_logged: String,
}

impl Entry {
    /// Keeps the addresses that it has if the lookup fails: the name server may be what is down.
    fn look_up(&mut self, listen: SocketAddr, excluded: Option<SocketAddr>) {
        let Contact::Host(host, port) = &self.contact else { return };
        let is_usable = |address: &SocketAddr| {
            address.is_ipv4() == listen.is_ipv4()
                && is_one_host(address.ip())
                && Some(*address) != excluded
        };
        let found = (host.as_str(), *port).to_socket_addrs();
        let outcome = match found.map(|all| all.filter(is_usable).collect::<Vec<_>>()) {
            Err(error) => format!("cannot be resolved, and is tried again: {error}"),
            Ok(none) if none.is_empty() => format!("has no address that {listen} could send to"),
            Ok(mut addresses) => {
                // A name server that turns its answers round must not look like a change.
                addresses.sort();
                addresses.dedup();
                addresses.truncate(ADDRESSES_PER_NAME);
                self.addresses = addresses;
                let each: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
                format!("is {}", each.join(", "))
            }
        };
        if outcome != self.last_logged {
            log(format_args!("{} {outcome}", self.contact));
            self.last_logged = outcome;
        }
    }
}

pub struct Resolver {
    requests: mpsc::SyncSender<()>,
    answers: mpsc::Receiver<Vec<SocketAddr>>,
    has_answer: Arc<EventFd>,
    may_ask_at: Time,
}

impl Resolver {
    /// Returns `None` if no contact has a name.
    pub fn start(options: &Options, poller: &Poller) -> io::Result<Option<Self>> {
        let (contacts, listen) = (options.contacts(), options.listen);
        // A peer may be in its own list of `--join`, but cannot be its own parent.
        let excluded = options.join.is_empty().then_some(listen);
        if contacts.iter().all(|contact| contact.address().is_some()) {
            return Ok(None);
        }
        let entry = |contact: &Contact| Entry {
            contact: contact.clone(),
            addresses: contact.address().into_iter().collect(),
            last_logged: String::new(),
        };
        let mut entries: Vec<_> = contacts.iter().map(entry).collect();
        let has_answer = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK)?);
        poller.watch(&*has_answer, Owner::Resolver)?;
        let ((requests, asked), (answer, answers)) = (mpsc::sync_channel(1), mpsc::channel());
        let (bell, count) = (has_answer.clone(), entries.len());
        std::thread::Builder::new().spawn(move || {
            // Each answer goes out as it comes, so that a slow name holds up none before it.
            for place in asked.iter().flat_map(|()| 0..count) {
                entries[place].look_up(listen, excluded);
                let addresses = entries.iter().flat_map(|entry| entry.addresses.clone());
                let _ = answer.send(addresses.collect());
                let _ = bell.write(1);
            }
        })?;
        Ok(Some(Self { requests, answers, has_answer, may_ask_at: Time::ZERO }))
    }

    /// Has all names looked up again, unless that has just been done.
    pub fn ask(&mut self, now: Time) {
        if now >= self.may_ask_at {
            let _ = self.requests.try_send(());
            self.may_ask_at = now + LOOKUP_GAP;
        }
    }

    pub fn read(&mut self, peer: &mut Peer, now: Time) {
        let _ = self.has_answer.read();
        if let Some(addresses) = self.answers.try_iter().last() {
            peer.set_contacts(addresses, now);
        }
    }
}
