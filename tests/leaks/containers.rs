use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Mutex;

static SESSIONS: Mutex<Option<HashMap<u32, String>>> = Mutex::new(None);

struct Node(RefCell<Option<Rc<Node>>>);

#[inline(never)]
fn remember(id: u32) {
    SESSIONS.lock().unwrap().get_or_insert_default().insert(id, "x".repeat(100));
}

#[inline(never)]
fn make_cycle() {
    let one = Rc::new(Node(RefCell::new(None)));
    let other = Rc::new(Node(RefCell::new(Some(one.clone()))));
    *std::hint::black_box(&one).0.borrow_mut() = Some(other);
}

fn main() {
    (0..100).for_each(remember);
    (0..10).for_each(|_| make_cycle());
}
