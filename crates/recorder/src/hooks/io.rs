//! Calls that move bytes through a descriptor, and calls that change what a descriptor means.
//!
//! Counting comes after the real call, which may block, be cancelled or be jumped out of.

use crate::glibc::{self, descriptor_of_folder, descriptor_of_stream};
use crate::io::Direction::{Read, Write};
use crate::io::{self, Direction, Family};
use crate::{arch, lane, sys};

const MSG_PEEK: usize = 2;

#[inline(always)]
fn transferred(descriptor: usize, direction: Direction, result: usize) -> usize {
    io::count(descriptor as i32, direction, Family::ReadWrite, result);
    result
}

hook!(real = read | readv(descriptor, data, size) { transferred(descriptor, Read, real()) });
hook!(real = pread | pread64 | preadv | preadv64 | __read_chk(descriptor, data, size, d) { transferred(descriptor, Read, real()) });
hook!(real = preadv2 | preadv64v2 | __pread_chk | __pread64_chk(descriptor, data, size, d, e) {
    transferred(descriptor, Read, real())
});
hook!(real = write | writev(descriptor, data, size) { transferred(descriptor, Write, real()) });
hook!(real = pwrite | pwrite64 | pwritev | pwritev64(descriptor, data, size, d) { transferred(descriptor, Write, real()) });
hook!(real = pwritev2 | pwritev64v2(descriptor, data, size, d, e) { transferred(descriptor, Write, real()) });

fn copied(from: usize, to: usize, family: Family, result: usize) -> usize {
    io::count(from as i32, Read, family, result);
    io::count(to as i32, Write, family, result);
    result
}

hook!(real = sendfile | sendfile64(to, from, offset, size) { copied(from, to, Family::ReadWrite, real()) });
hook!(real = copy_file_range(from, b, to, d, size, flags) { copied(from, to, Family::ReadWrite, real()) });
hook!(real = splice(from, b, to, d, size, flags) { copied(from, to, Family::Other, real()) });

/// `struct msghdr`.
#[repr(C)]
struct Message {
    address: usize,
    address_length: u32,
    _rest: [usize; 5],
}

/// `struct mmsghdr`.
#[repr(C)]
struct Batched {
    message: Message,
    length: u32,
}

/// The peer that a successful call named: its address, and a way to its length.
fn peer<'a>(result: usize, address: usize, length: impl FnOnce() -> u32) -> &'a [u8] {
    if (result as isize) < 0 || address == 0 {
        return &[];
    }
    // SAFETY: the kernel has just read or written that much there.
    unsafe { core::slice::from_raw_parts(address as *const u8, length() as usize) }
}

/// The kernel reports the whole length of an address even where it had less room to write it.
fn room_at(length: usize) -> u32 {
    // A bad pointer must still give EFAULT. Most are to the stack, which spares asking the kernel.
    let (sp, top) = (arch::stack_pointer(), glibc::stack_top(arch::thread_pointer()));
    let is_on_stack = (sp..top).contains(&length)
        && lane::enter().is_some_and(|mut entered| entered.stacks.guard().is_own(sp));
    if is_on_stack || sys::is_readable(length & !7) { length_at(length) } else { 0 }
}

/// For a pointer that is null or known to be good.
fn length_at(length: usize) -> u32 {
    // SAFETY: the kernel has just used the pointer, or its page is readable.
    if length == 0 { 0 } else { unsafe { (length as *const u32).read_unaligned() } }
}

fn length_in(message: usize) -> usize {
    if message == 0 { 0 } else { message.wrapping_add(core::mem::offset_of!(Message, address_length)) }
}

fn message_peer<'a>(result: usize, message: usize, room: u32) -> &'a [u8] {
    // SAFETY: a call that succeeds has read the header.
    let address = if (result as isize) < 0 { 0 } else { unsafe { (*(message as *const Message)).address } };
    peer(result, address, || room.min(length_at(length_in(message))))
}

fn sent(socket: usize, peer: &[u8], result: usize) -> usize {
    io::count_with_peer(socket as i32, peer, Write, Family::Other, result);
    result
}

fn received(socket: usize, peer: &[u8], flags: usize, result: usize) -> usize {
    io::count_with_peer(
        socket as i32,
        peer,
        Read,
        Family::Other,
        if flags & MSG_PEEK == 0 { result } else { 0 },
    );
    result
}

fn received_from(
    socket: usize,
    flags: usize,
    address: usize,
    length: usize,
    real: impl FnOnce() -> usize,
) -> usize {
    let room = if address == 0 { 0 } else { room_at(length) };
    let result = real();
    received(socket, peer(result, address, || room.min(length_at(length))), flags, result)
}

/// The bytes of the first `result` messages. A batch is one call, under the socket's own name.
fn batch_bytes(messages: usize, result: usize) -> usize {
    // SAFETY: the kernel has filled in that many.
    (0..(result as i32).max(0) as usize)
        .map(|index| unsafe { (*(messages as *const Batched).add(index)).length } as usize)
        .sum()
}

hook!(real = send(socket, data, size, flags) { sent(socket, &[], real()) });
hook!(real = sendto(socket, data, size, flags, address, length) {
    let result = real();
    sent(socket, peer(result, address, || length as u32), result)
});
hook!(real = sendmsg(socket, message, flags) {
    let result = real();
    sent(socket, message_peer(result, message, 128), result)
});
hook!(real = sendmmsg(socket, messages, count, flags) {
    let result = real();
    sent(socket, &[], batch_bytes(messages, result));
    result
});
hook!(real = recv(socket, data, size, flags) { received(socket, &[], flags, real()) });
hook!(real = __recv_chk(socket, data, size, room, flags) { received(socket, &[], flags, real()) });
hook!(real = recvfrom(socket, data, size, flags, address, length) { received_from(socket, flags, address, length, real) });
hook!(real = recvmsg(socket, message, flags) {
    let (room, result) = (room_at(length_in(message)), real());
    received(socket, message_peer(result, message, room), flags, result)
});
hook!(real = recvmmsg(socket, messages, count, flags, timeout) {
    let result = real();
    received(socket, &[], flags, batch_bytes(messages, result));
    result
});

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn __recvfrom_chk(
    socket: usize,
    data: usize,
    size: usize,
    room: usize,
    flags: usize,
    address: usize,
    length: usize,
) -> usize {
    static NEXT: crate::glibc::Next = crate::glibc::Next::new("__recvfrom_chk");
    // SAFETY: the program's own call, passed on.
    let real = || unsafe { NEXT.call([socket, data, size, room, flags, address, length]) };
    received_from(socket, flags, address, length, real)
}

hook!(real = close | mq_close(descriptor) { io::closing(descriptor as i32, real) });
hook!(real = dup2(old, new) { io::closing(new as i32, real) });
hook!(real = dup3(old, new, flags) { io::closing(new as i32, real) });
hook!(real = connect(socket, address, length) { io::closing(socket as i32, real) });
hook!(real = close_range(first, last, flags) { io::closing_range(first as u32, last as u32, real) });
hook!(real = closefrom(first) { io::closing_range((first as i32).max(0) as u32, u32::MAX, real) });
hook!(real = closedir(folder) { io::closing(descriptor_of_folder(folder), real) });
hook!(real = fclose | pclose(stream) { io::closing(descriptor_of_stream(stream), real) });
hook!(real = freopen | freopen64(path, mode, stream) { io::closing(descriptor_of_stream(stream), real) });
hook!(real = login_tty(terminal) { io::closing_range(0, (terminal as u32).max(2), real) });

fn accepted(result: usize) -> usize {
    io::accepted(result as i32);
    result
}

hook!(real = accept(socket, address, length) { accepted(real()) });
hook!(real = accept4(socket, address, length, flags) { accepted(real()) });
