// SPDX-License-Identifier: GPL-2.0

//! Checking what a target sends, and passing it to libiscsi.

use kernel::prelude::*;
use verbena_core::{Handler, Link, Received, Returned, Verdict};
use verbena_wire::iser::{
    message::Message,
    pdu::{opcode, Pdu},
};

use crate::{endpoint::Endpoint, glue::Session};

impl Endpoint {
    /// libiscsi gets the response at once, but cannot end the command while its memory is lent.
    fn response(
        &self,
        link: &Link<'_>,
        session: &Session,
        pdu: &Pdu<'_>,
        key: Option<u32>,
    ) -> Verdict {
        let (connection, task_tag) = (&self.connection, pdu.bhs().task_tag());
        let Some(answered) = session.answered(task_tag) else {
            connection.fail(format_args!(
                "a response with task tag {task_tag:#x}, which no command has"
            ));
            return Verdict::Done;
        };
        let recalled = match (answered.loan(), key) {
            (Some(tag), key) => link.recall(tag, key),
            (None, None) => Ok(None),
            (None, Some(_)) => Err(EACCES),
        };
        match recalled {
            Ok(returned) => self.check(pdu, answered.complete(pdu, returned)),
            Err(error) if error == ENOMEM => return Verdict::Later,
            Err(_) => {
                let key = key.unwrap_or_default();
                connection.fail(format_args!(
                    "a response invalidated key {key:#x}, which is not its command's"
                ));
            }
        }
        Verdict::Done
    }

    /// Any other PDU.
    fn control(&self, session: &Session, pdu: &Pdu<'_>) {
        let bhs = pdu.bhs();
        match bhs.opcode() {
            opcode::LOGIN_RESPONSE if bhs.is_redirect() => self.part(),
            opcode::LOGOUT_RESPONSE => {
                self.part();
                self.state.lock().quiet = true;
            }
            _ => {}
        }
        let refusal = bhs
            .login_refusal()
            .filter(|_| bhs.opcode() == opcode::LOGIN_RESPONSE);
        if let Some(refusal) = refusal {
            // iscsid gets its verdict from the response. An error would make it try again.
            self.state.lock().quiet = true;
            self.connection
                .fail(format_args!("login rejected: {refusal}"));
        }
        self.check(pdu, session.deliver(pdu));
    }

    fn check(&self, pdu: &Pdu<'_>, result: Result<(), c_int>) {
        if let Err(error) = result {
            let code = pdu.bhs().opcode();
            self.state.lock().quiet = false;
            self.connection.fail(format_args!(
                "unexpected PDU with opcode {code:#04x}: iSCSI error {error}"
            ));
        }
    }
}

impl Handler for Endpoint {
    fn received(&self, link: &Link<'_>, message: Received<'_>) -> Verdict {
        let connection = &self.connection;
        let (key, parsed) = (message.invalidated, Message::parse(message.bytes));
        match (parsed, self.session.enter()) {
            (Err(malformed), _) => connection.fail(format_args!("{malformed}")),
            (Ok(_), None) => connection.fail(format_args!("a message before login")),
            (Ok(Message::Control(_, pdu)), Some(session))
                if pdu.bhs().opcode() == opcode::RESPONSE =>
            {
                return self.response(link, &session, &pdu, key);
            }
            _ if key.is_some() => {
                connection.fail(format_args!(
                    "a message that answers no command invalidated a key"
                ));
            }
            (Ok(Message::Control(_, pdu)), Some(session)) => match pdu.bhs().opcode() {
                // libiscsi would take a Data-In's word for data that never came.
                code @ (opcode::DATA_IN | opcode::R2T) => {
                    connection.fail(format_args!(
                        "unexpected PDU with opcode {code:#04x}, which iSER replaces"
                    ));
                }
                _ => self.control(&session, &pdu),
            },
            (Ok(Message::HelloReply(reply)), _) => self.hello_reply(link, reply),
            (Ok(Message::Hello(_)), _) => connection.fail(format_args!("a Hello from a target")),
        }
        Verdict::Done
    }

    fn returned(&self, memory: Returned) {
        if let Some(session) = self.session.enter() {
            session.release(memory);
        }
    }

    fn closed(&self) {
        let quiet = self.state.lock().quiet;
        self.greeted.notify_all();
        if let (false, Some(session)) = (quiet, self.session.enter()) {
            session.fail();
        }
    }
}
