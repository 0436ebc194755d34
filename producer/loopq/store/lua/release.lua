-- Lift a hold on a person's word, then put its loops back in line, a batch at a time.
--
-- Request: the epoch in which that person looked at what is held.
-- Answer: `changed` if the server has changed again since; else `more` or `done`.
--include releases

return commit(function()
  if request ~= meta.epoch then return 'changed' end
  if meta.doubt then
    release_hold(false)
    return 'more'
  end
  return requeue_held() and 'more' or 'done'
end)
