//! What each row may cost. A budget leaves some room for another compiler or `memcpy`.

use pml::FabricKind;

/// The columns, with their names as `backend`. UCX's budgets are for 1.22.
pub(crate) const FABRICS: [(FabricKind, &str); 3] =
    [(FabricKind::Shm, "shm"), (FabricKind::EmbeddedPortals, "portals4"), (FabricKind::Ucx, "ucx")];

pub(crate) const BUDGETS: &[(&str, [u64; 3])] = &[
    ("C: Irecv, Send, Wait", [440, 580, 825]),
    ("C: the same from any source", [535, 680, 950]),
    ("C: the same with a derived datatype", [445, 585, 830]),
    ("C: Irecv, Isend, Waitall", [570, 700, 950]),
    ("C: Test in place of Wait", [465, 605, 850]),
    ("C: unexpected", [580, 1760, 920]),
    ("C: Sendrecv", [410, 545, 785]),
    ("C: persistent", [535, 690, 910]),
    ("C: Ssend", [445, 2595, 1360]),
    ("C: Mprobe, Mrecv", [790, 2165, 1170]),
    ("C: MPI_THREAD_MULTIPLE, one thread", [705, 860, 1085]),
    ("C: Waitany, for each pending request", [32, 32, 32]),
    ("C: Allreduce on one rank", [920, 920, 920]),
    ("C: Comm_dup, Comm_free", [6850, 7700, 7000]),
    ("C: the same after 1,000 others and 2,000 requests", [7350, 8200, 7500]),
    ("raw: irecv, send, wait", [280, 420, 660]),
    ("raw: the same between two engines", [415, 540, 820]),
    ("raw: irecv, send, wait, after a member's death", [280, 420, 665]),
    ("raw: an idle poll, with one peer", [150, 170, 230]),
    ("raw: the same with 127 silent peers", [185, 215, 0]),
    ("safe: irecv, send, wait", [490, 620, 885]),
    ("safe: the same with an idle hook", [490, 625, 885]),
    ("safe: the same on a shared instance", [510, 640, 900]),
    ("safe: irecv, isend, two waits", [710, 840, 1095]),
    ("safe: the same, persistent", [675, 825, 1045]),
    ("safe: wait_any on a Vec, for each pending request", [28, 28, 28]),
    ("safe: one future of 2", [4800, 5000, 4900]),
    ("safe: one future of 2,000", [5900, 6100, 6000]),
];
