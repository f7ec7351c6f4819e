from bide.runtime.async_forms import async_form as async_form
