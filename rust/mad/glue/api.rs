// SPDX-License-Identifier: GPL-2.0

//! The functions of `include/verbena_mad.h`.
//!
//! They are `unsafe` for the same reason: their callers must keep to what that header says.

#![allow(clippy::missing_safety_doc)]

use core::{mem::ManuallyDrop, ptr};

use kernel::{error::from_result, prelude::*, sync::Arc};
use verbena_core::read_address;

use crate::{
    bindings::{
        self, verbena_mad_client, verbena_mad_message, verbena_mad_options, verbena_mad_params,
        verbena_mad_peer, verbena_mad_request,
    },
    CallId, Client, Finish, Handler, Message, Options, Peer, Port, Registration, Request,
};

/// Defines functions for C, and has the compiler compare each with its declaration.
macro_rules! c_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[no_mangle]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? $body

        const _: [unsafe extern "C" fn($($type),*) $(-> $result)?; 2] = [$name, bindings::$name];
    )*};
}

/// A `struct verbena_mad_client`. Callbacks use `client` while `registration` is being dropped.
struct Owner {
    client: Arc<Client>,
    registration: ManuallyDrop<Registration>,
}

/// A `struct verbena_mad_request`, with what its callback was shown.
struct Held {
    request: Request,
    from: verbena_mad_peer,
    message: verbena_mad_message,
}

struct Callbacks(verbena_mad_params);

// SAFETY: The header says that callbacks come on any thread. The name is not used.
unsafe impl Send for Callbacks {}
// SAFETY: As above.
unsafe impl Sync for Callbacks {}

impl Handler for Callbacks {
    fn request(&self, request: Request) {
        let held = Held {
            from: verbena_mad_peer::of(request.from()),
            message: verbena_mad_message::of(request.message()),
            request,
        };
        if let (Some(callback), Ok(held)) = (self.0.request, KBox::new(held, GFP_KERNEL)) {
            let held = KBox::into_raw(held);
            // SAFETY: The client is registered, and now owns the box.
            unsafe {
                let (from, message) = (&raw const (*held).from, &raw const (*held).message);
                callback(self.0.context, held.cast(), from, message);
            }
        }
    }

    fn removed(&self) {
        if let Some(callback) = self.0.removed {
            // SAFETY: The client is registered.
            unsafe { callback(self.0.context) }
        }
    }
}

struct Done {
    callback: unsafe extern "C" fn(*mut c_void, c_int, *const verbena_mad_message),
    context: *mut c_void,
}

// SAFETY: The header says that callbacks come on any thread.
unsafe impl Send for Done {}
// SAFETY: As above.
unsafe impl Sync for Done {}

impl Finish for Done {
    fn finish(&self, result: Result<Message>) {
        // SAFETY: This is the one call that the caller expects, and the reply outlives it.
        unsafe {
            match &result {
                Ok(reply) => (self.callback)(self.context, 0, &verbena_mad_message::of(reply)),
                Err(error) => (self.callback)(self.context, error.to_errno(), ptr::null()),
            }
        }
    }
}

unsafe fn client_of<'a>(client: *mut verbena_mad_client) -> &'a Client {
    // SAFETY: It is an `Owner` whose unregistration has not returned.
    unsafe { &(*client.cast::<Owner>()).client }
}

unsafe fn read_call(
    client: &Client,
    to: *const verbena_mad_peer,
    request: *const verbena_mad_message,
    options: *const verbena_mad_options,
) -> Result<(Peer, Message, Options)> {
    // SAFETY: All are valid, or null in the case of the options.
    unsafe {
        let options = options.as_ref().map(verbena_mad_options::read);
        let request = (*request).read(client.config.class)?;
        Ok(((*to).read()?, request, options.unwrap_or_default()))
    }
}

fn register(
    device: &CStr,
    port: u32,
    params: &verbena_mad_params,
    name: &CStr,
) -> Result<KBox<Owner>> {
    let (config, port) = (params.read()?, Port::find(device.to_bytes(), port)?);
    let place = KBox::new_uninit(GFP_KERNEL)?;
    let handler = Arc::new(Callbacks(*params), GFP_KERNEL)?;
    let registration = Registration::new(name, &port, config, handler)?;
    Ok(place.write(Owner {
        client: Arc::clone(&registration),
        registration: ManuallyDrop::new(registration),
    }))
}

c_functions! {
    fn verbena_mad_register(
        device: *const c_char,
        port: u32,
        params: *const verbena_mad_params,
    ) -> *mut verbena_mad_client {
        // SAFETY: The parameters are valid, and the names are C strings unless null.
        let owner = unsafe {
            let text = |text: *const c_char| match text.is_null() {
                true => c"",
                false => CStr::from_char_ptr(text),
            };
            register(text(device), port, &*params, text((*params).name))
        };
        owner.map_or_else(Error::to_ptr, |owner| KBox::into_raw(owner).cast())
    }

    fn verbena_mad_unregister(client: *mut verbena_mad_client) {
        let owner = client.cast::<Owner>();
        // SAFETY: It is from `verbena_mad_register`. Once the registration is gone, so are the
        // callbacks, which were its last users.
        unsafe {
            ManuallyDrop::drop(&mut (*owner).registration);
            drop(KBox::from_raw(owner));
        }
    }

    fn verbena_mad_qpn(client: *mut verbena_mad_client) -> u32 {
        // SAFETY: By the header's terms.
        unsafe { client_of(client) }.qpn()
    }

    fn verbena_mad_locate(
        client: *mut verbena_mad_client,
        address: *const bindings::sockaddr,
        peer: *mut verbena_mad_peer,
    ) -> c_int {
        // SAFETY: By the header's terms.
        from_result(|| unsafe {
            let found = client_of(client).locate(read_address(address.cast())?.ip())?;
            peer.write(verbena_mad_peer::of(&found));
            Ok(0)
        })
    }

    fn verbena_mad_call(
        client: *mut verbena_mad_client,
        to: *const verbena_mad_peer,
        request: *const verbena_mad_message,
        options: *const verbena_mad_options,
        reply: *mut verbena_mad_message,
    ) -> c_int {
        // SAFETY: By the header's terms. The data is from kvmalloc, and becomes the caller's.
        from_result(|| unsafe {
            let client = client_of(client);
            let (to, request, options) = read_call(client, to, request, options)?;
            let message = client.call(&to, request, options)?;
            if !reply.is_null() {
                reply.write(verbena_mad_message::of(&message));
                if !message.data.is_empty() {
                    message.data.into_raw_parts();
                }
            }
            Ok(0)
        })
    }

    fn verbena_mad_start(
        client: *mut verbena_mad_client,
        to: *const verbena_mad_peer,
        request: *const verbena_mad_message,
        options: *const verbena_mad_options,
        done: bindings::verbena_mad_done_fn,
        context: *mut c_void,
        id: *mut u64,
    ) -> c_int {
        // SAFETY: By the header's terms.
        from_result(|| unsafe {
            let client = client_of(client);
            let (to, request, options) = read_call(client, to, request, options)?;
            let done = Arc::new(Done { callback: done.ok_or(EINVAL)?, context }, GFP_KERNEL)?;
            let started = client.start(&to, request, options, done)?;
            if !id.is_null() {
                id.write(started.0);
            }
            Ok(0)
        })
    }

    fn verbena_mad_cancel(client: *mut verbena_mad_client, id: u64) -> bool {
        // SAFETY: By the header's terms.
        unsafe { client_of(client) }.cancel(CallId(id))
    }

    fn verbena_mad_reply(
        request: *mut verbena_mad_request,
        reply: *const verbena_mad_message,
    ) -> c_int {
        let held = request.cast::<Held>();
        // SAFETY: The caller gives back the box that its callback got. The reply may point into
        // that, and so is copied first.
        let (reply, held) = unsafe {
            let class = (*held).request.message().header.class;
            ((*reply).read(class), KBox::from_raw(held))
        };
        let request = KBox::into_inner(held).request;
        from_result(|| {
            let mut reply = reply?;
            if reply.header.method == 0 {
                reply.header.method = request.message().header.reply(0).method;
            }
            request.reply(reply).map(|()| 0)
        })
    }

    fn verbena_mad_discard(request: *mut verbena_mad_request) {
        // SAFETY: The caller gives back the box that its callback got.
        drop(unsafe { KBox::from_raw(request.cast::<Held>()) });
    }
}
