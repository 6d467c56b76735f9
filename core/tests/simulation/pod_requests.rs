//! An agent's evictions and deletes, on their way to the API server and back.

use lastcall_core::agent::Input;
use lastcall_core::pod::{Answer, PodTermination, Verb};

use crate::world::World;

/// These are the timeouts of the real client.
const EVICT_TIMEOUT: u64 = 60_000;
const DELETE_TIMEOUT: u64 = 10_000;

/// A request that the agent's loop still holds a connection for.
#[derive(Clone, Debug)]
pub struct InFlight {
    number: u64,
    pub uid: String,
    pub verb: Verb,
}

/// A proxy gives this answer to every pod request, and passes none of them on.
#[derive(Clone, Debug)]
pub struct FalseAnswer {
    pub answer: Answer,
    pub until: u64,
}

impl World {
    pub fn send_pod_request(&mut self, vm: usize, epoch: u64, request: PodTermination, verb: Verb) {
        if verb == Verb::Evict {
            self.note_eviction(vm, &request.uid);
        }
        self.note_volumes_at_stake(vm, &request.uid);
        let number = self.next_number();
        let uid = request.uid.clone();
        let agent = self.agent_mut(vm, epoch).unwrap();
        agent.in_flight.push(InFlight { number, uid, verb });
        let timeout = match verb {
            Verb::Evict => EVICT_TIMEOUT,
            Verb::Delete => DELETE_TIMEOUT,
        };
        let serve = move |world: &mut Self| world.serve_pod_request(vm, &request, verb);
        self.request_with_timeout(timeout, self.vms[vm].api, serve, move |world, answer| {
            let answer = answer.unwrap_or(Answer::Failed("timed out".into()));
            world.on_pod_answer(vm, epoch, number, answer);
        });
    }

    /// Closes the connections of one pod's requests. The API server may still carry them out.
    pub fn cancel_pod_requests(&mut self, vm: usize, epoch: u64, uid: &str) {
        let agent = self.agent_mut(vm, epoch).unwrap();
        agent.in_flight.retain(|request| request.uid != uid);
    }

    fn serve_pod_request(&mut self, vm: usize, request: &PodTermination, verb: Verb) -> Answer {
        let false_answer = self.vms[vm].false_answer.as_ref();
        if let Some(false_answer) = false_answer.filter(|it| self.now < it.until) {
            let answer = false_answer.answer.clone();
            if !matches!(answer, Answer::Failed(_)) {
                self.count("false 404 or 201");
            }
            return answer;
        }
        let answer = self.stop_pod(vm, request, verb);
        if matches!(answer, Answer::Refused(_)) {
            self.vms[vm].evictions.refused.insert(request.uid.clone());
        }
        answer
    }

    fn on_pod_answer(&mut self, vm: usize, epoch: u64, number: u64, answer: Answer) {
        let Some(agent) = self.agent_mut(vm, epoch) else {
            return;
        };
        let Some(index) = agent.in_flight.iter().position(|r| r.number == number) else {
            return;
        };
        let InFlight { uid, verb, .. } = agent.in_flight.remove(index);
        self.tell_agent(vm, epoch, Input::Answered { uid, verb, answer });
    }
}
